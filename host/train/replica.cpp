#include "host/train/replica.h"

#include <xxhash.h>

#include <numeric>

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"

namespace hotrow::train {
namespace {

std::vector<Table> declare_tables(Client& client, const Model& model, const Settings& settings) {
  std::vector<Table> tables;
  tables.reserve(model.embeddings.size());
  for (const Embedding& embedding : model.embeddings) {
    tables.push_back(client.table(
        embedding.table, {static_cast<int>(embedding.rows.columns), settings.table_optimizer(),
                          embedding.initializer, settings.seed}));
  }
  return tables;
}

}  // namespace

Replica::Replica(const Settings& settings, Client& client, const ClientOptions& options,
                 std::uint32_t max_rows)
    : client_(client),
      device_(open_device(client.device())),
      ops_(make_dense_ops(*device_)),
      network_(*device_, *ops_, max_rows, settings.seed),
      model_(build_model(network_, settings.model, settings.dim)),
      tables_(declare_tables(client, model_, settings)),
      keys_(device_->allocate(sizeof(Key) * max_rows * data::kCategoricalFields)),
      labels_(device_->allocate(sizeof(float) * max_rows)),
      losses_(device_->allocate(labels_.size())),
      optimizer_(*device_, *ops_, network_, settings.dense_optimizer(), client, options) {
  device_->zero(losses_.data(), losses_.size());
}

template <class Request>
std::vector<Request> Replica::requests(std::uint32_t rows, float* Tensor::* side) const {
  std::vector<Request> all;
  all.reserve(tables_.size());
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const Embedding& embedding = model_.embeddings[i];
    const Matrix matrix{embedding.rows.*side, rows, embedding.rows.columns, embedding.rows.stride};
    all.push_back({.table = tables_[i],
                   .keys = {keys_.as<Key>() + std::size_t{embedding.field} * rows, rows},
                   .rows = std::span(matrix.data, matrix.extent()),
                   .stride = matrix.stride});
  }
  return all;
}

void Replica::forward(const data::SampleBatch& batch, bool training) {
  device_->copy(keys_.data(), batch.keys.data(), batch.keys.size() * sizeof(Key));
  const std::vector<Lookup> lookups = requests<Lookup>(batch.size(), &Tensor::values);
  Ticket rows = training ? client_.pull_async(lookups, device_->stream())
                         : client_.read_async(lookups, device_->stream());
  device_->copy(model_.numeric.values, batch.numeric.data(), batch.numeric.size() * sizeof(float));
  device_->copy(labels_.data(), batch.labels.data(), batch.labels.size() * sizeof(float));
  rows.wait();
  network_.forward(batch.size());
}

void Replica::train(const data::SampleBatch& batch) {
  const std::uint32_t rows = batch.size();
  forward(batch, true);
  network_.clear_gradients(rows);
  if (rows != 0) {
    const auto column = [&](float* data) { return Matrix{data, rows, 1, 1}; };
    ops_->apply(elementwise::LogisticLoss{
        column(model_.logits.values), column(labels_.as<float>()), column(losses_.as<float>()),
        column(model_.logits.gradients), 1 / static_cast<float>(batch.global_size)});
  }
  network_.backward(rows);
  Ticket push = client_.push_async(requests<Gradient>(rows, &Tensor::gradients), device_->stream());
  optimizer_.step();
  push.wait();
}

std::vector<float> Replica::download(const float* values, std::size_t count) {
  std::vector<float> copy(count);
  device_->copy(copy.data(), values, count * sizeof(float));
  device_->synchronize();
  return copy;
}

double Replica::take_loss() {
  const std::vector<float> losses = download(losses_.as<float>(), losses_.size() / sizeof(float));
  device_->zero(losses_.data(), losses_.size());
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void Replica::predict(const data::SampleBatch& batch, std::vector<Prediction>& predictions) {
  forward(batch, false);
  const std::vector<float> logits = download(model_.logits.values, batch.size());
  for (std::size_t i = 0; i < logits.size(); ++i)
    predictions.push_back({logits[i], batch.labels[i]});
}

std::uint64_t Replica::digest() {
  const std::vector<float> state = download(network_.state().data, network_.state().extent());
  std::uint64_t digest = XXH3_64bits(state.data(), state.size() * sizeof(float));
  for (const Table& table : tables_) digest = mix(digest) + table.digest();
  return digest;
}

}  // namespace hotrow::train
