#include "host/nn/network.h"

#include <ranges>
#include <set>
#include <utility>

#include "host/base/require.h"

namespace hotrow::nn {

float* Network::add_array(std::size_t count, const std::vector<float>& first_values) {
  const Buffer& buffer = buffers_.emplace_back(device_.allocate(count * sizeof(float)));
  device_.zero(buffer.data(), buffer.size());
  device_.copy(buffer.data(), first_values.data(), first_values.size() * sizeof(float));
  device_.synchronize();
  return buffer.as<float>();
}

std::size_t Network::tensor_floats(std::uint32_t stride) const {
  const std::size_t floats = std::size_t{max_rows_} * stride;
  require(floats <= kMaxFeatureFloats,
          "a layer of {} samples by {} columns is too large: lower the batch size or the dim",
          max_rows_, stride);
  return floats;
}

Tensor Network::add_plain(std::uint32_t columns) {
  return {add_array(tensor_floats(columns)), nullptr, columns, columns,
          std::exchange(column_count_, column_count_ + columns)};
}

Tensor Network::add_tensor(std::uint32_t columns) {
  // Rows that start on 16 bytes let embedding kernels use their widest accesses.
  const std::uint32_t stride = columns == 1 ? 1 : round_up(columns, 4U);
  const std::size_t floats = tensor_floats(stride);
  return {add_array(floats), add_array(floats), columns, stride,
          std::exchange(column_count_, column_count_ + columns)};
}

Parameter Network::add_parameter(std::uint32_t rows, std::uint32_t columns, float bound) {
  require(std::uint64_t{rows} * columns <= kMaxWeights - weight_count(),
          "the dense layers have more than {} weights: lower their widths, or the dim",
          kMaxWeights);
  const Parameter parameter{weight_count(), rows, columns};
  for (std::uint32_t i = 0; i < rows * columns; ++i) {
    initial_weights_.push_back(random_.uniform(-bound, bound));
  }
  return parameters_.emplace_back(parameter);
}

void Network::find_first_writers() {
  // This has the address in the first row of each column whose gradient has been set.
  std::set<const float*> written;
  for (const auto& layer : std::views::reverse(layers_)) {
    for (Input* const input : layer->inputs()) {
      const Tensor& tensor = input->tensor;
      if (tensor.gradients == nullptr) continue;
      const std::size_t before = written.size();
      for (std::uint32_t column = 0; column < tensor.columns; ++column)
        written.insert(tensor.gradients + column);
      input->accumulates = written.size() == before;
      if (!input->accumulates && written.size() != before + tensor.columns)
        throw InternalError("a layer reads a tensor, and a later one only a part of it");
    }
  }
}

void Network::finish() {
  find_first_writers();
  state_ = add_array(3 * initial_weights_.size(), initial_weights_);
  weight_gradients_ = add_array(weight_count());
  ones_ = add_array(max_rows_, std::vector<float>(max_rows_, 1));
}

std::vector<Operation> Network::operations() const {
  std::vector<Operation> all;
  all.reserve(layers_.size());
  for (const auto& layer : layers_) all.push_back(layer->operation());
  return all;
}

Pass Network::pass(std::uint32_t rows) const {
  return {ops_, rows, state_, weight_gradients_, {ones_, 1, rows, rows}};
}

void Network::forward(std::uint32_t rows) const {
  if (rows == 0) return;
  for (const auto& layer : layers_) layer->forward(pass(rows));
}

void Network::backward(std::uint32_t rows) const {
  if (rows == 0) return device_.zero(weight_gradients_, weight_count() * sizeof(float));
  for (const auto& layer : std::views::reverse(layers_)) layer->backward(pass(rows));
}

}  // namespace hotrow::nn
