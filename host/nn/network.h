// A Network holds layers in the order they run, with the device memory that they use. The weights
// are one array, so that a single allreduce and a single optimizer call cover them.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "host/backend/dense_ops.h"
#include "host/backend/device.h"
#include "host/base/random.h"
#include "host/nn/graph.h"

namespace hotrow::nn {

// A view of activations, one row per sample, and of their gradient.
struct Tensor {
  float* values = nullptr;
  float* gradients = nullptr;  // null for inputs that need none
  std::uint32_t columns = 0;
  std::uint32_t stride = 0;
  // This numbers its first column among those of all of the network's tensors.
  std::uint32_t position = 0;

  Range range() const { return {position, columns}; }
  Tensor slice(std::uint32_t first, std::uint32_t count) const {
    return {values + first, gradients == nullptr ? nullptr : gradients + first, count, stride,
            position + first};
  }
};

// A tensor that a layer reads. No gradient is ever cleared: the first layer of the backward pass to
// reach one sets it, and later ones add to it.
struct Input {
  Tensor tensor;
  bool accumulates = false;
};

// What a layer works with in one pass over a batch that is not empty.
struct Pass {
  DenseOps& ops;
  std::uint32_t rows;
  float* weights;
  float* weight_gradients;
  Matrix ones;  // 1 by rows

  Matrix value(const Tensor& of) const { return {of.values, rows, of.columns, of.stride}; }
  Matrix gradient(const Tensor& of) const { return {of.gradients, rows, of.columns, of.stride}; }
  Matrix value(const Input& of) const { return value(of.tensor); }
  GradientTarget gradient(const Input& of) const { return {gradient(of.tensor), of.accumulates}; }
  Matrix value(const Parameter& of) const {
    return {weights + of.offset, of.rows, of.columns, of.columns};
  }
  Matrix gradient(const Parameter& of) const {
    return {weight_gradients + of.offset, of.rows, of.columns, of.columns};
  }
};

class Layer {
 public:
  virtual ~Layer() = default;

  virtual Operation operation() const = 0;
  virtual void forward(const Pass& pass) const = 0;
  // Returns its inputs, in the order in which backward() gives them their gradients.
  virtual std::vector<Input*> inputs() = 0;
  // Sets its parameters' gradients, and gives its inputs theirs.
  virtual void backward(const Pass& pass) const = 0;
};

// With its optimizer's state, this many weights still fit in one message.
inline constexpr std::uint32_t kMaxWeights = 100'000'000;

class Network {
 public:
  Network(Device& device, DenseOps& ops, std::uint32_t max_rows, std::uint64_t seed)
      : device_(device), ops_(ops), max_rows_(max_rows), random_(seed) {}

  // First add everything, then call finish().
  Tensor add_plain(std::uint32_t columns);  // packed and with no gradient: an input, or scratch
  Tensor add_tensor(std::uint32_t columns);
  // The parameter starts uniform in [-bound, bound].
  Parameter add_parameter(std::uint32_t rows, std::uint32_t columns, float bound);
  void add_layer(std::unique_ptr<Layer> layer) { layers_.push_back(std::move(layer)); }
  void finish();

  // Returns three rows: the weights, and then room for two slots of their optimizer.
  Matrix state() const { return {state_, 3, weight_count(), weight_count()}; }
  Matrix gradients() const { return {weight_gradients_, 1, weight_count(), weight_count()}; }
  std::uint32_t weight_count() const { return static_cast<std::uint32_t>(initial_weights_.size()); }

  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::uint32_t column_count() const { return column_count_; }
  std::vector<Operation> operations() const;

  void forward(std::uint32_t rows) const;
  // Set the gradient of the last layer's output first.
  void backward(std::uint32_t rows) const;

 private:
  float* add_array(std::size_t count, const std::vector<float>& first_values = {});
  void find_first_writers();
  std::size_t tensor_floats(std::uint32_t stride) const;
  Pass pass(std::uint32_t rows) const;

  Device& device_;
  DenseOps& ops_;
  std::uint32_t max_rows_;
  Random random_;
  std::uint32_t column_count_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Parameter> parameters_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<float> initial_weights_;
  float* state_ = nullptr;
  float* weight_gradients_ = nullptr;
  float* ones_ = nullptr;
};

}  // namespace hotrow::nn
