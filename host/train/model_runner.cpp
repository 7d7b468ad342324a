#include "host/train/model_runner.h"

#include <fmt/format.h>

#include <numeric>

#include "host/base/message.h"
#include "host/checkpoint/manifest.h"
#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "host/train/scoring/network_description.h"

namespace hotrow::train {
namespace {

std::vector<Table> declare_tables(Client& client, const nn::Model& model,
                                  const Settings& settings) {
  const Optimizer optimizer = settings.table_optimizer();
  const Schedule schedule = settings.has_constant_rates()
                                ? Schedule()
                                : settings.schedule(make_optimizer_spec(optimizer).lr);
  std::vector<Table> tables;
  for (const nn::Embeddings& embeddings : model.embeddings) {
    for (const data::Column& field : settings.dataset.schema.fields()) {
      tables.push_back(
          client.table(table_name(field, embeddings.role), {.dim = static_cast<int>(embeddings.dim),
                                                            .optimizer = optimizer,
                                                            .initializer = embeddings.initializer,
                                                            .seed = settings.seed,
                                                            .schedule = schedule,
                                                            .policy = settings.policy}));
    }
  }
  return tables;
}

// cuBLAS and NCCL act on the thread's current device, which would otherwise be cuda:0.
std::unique_ptr<Device> open_for_thread(const std::string& name) {
  std::unique_ptr<Device> device = open_device(name);
  device->bind_thread();
  return device;
}

}  // namespace

ModelRunner::ModelRunner(const Settings& settings, Client& client, const ClientOptions& options,
                         std::uint32_t max_rows)
    : client_(client),
      device_(open_for_thread(client.device())),
      ops_(make_dense_ops(*device_, settings.dense_options)),
      network_(*device_, *ops_, max_rows, settings.seed),
      model_(nn::build_model(network_, settings.model_spec())),
      tables_(declare_tables(client, model_, settings)),
      samples_(*device_, settings.dataset.schema),
      labels_(settings.dataset.schema.labels),
      losses_(device_->allocate(sizeof(float) * max_rows)),
      repeated_losses_(device_->allocate(losses_.size())),
      next_samples_(*device_, settings.dataset.schema),
      prefetches_(settings.prefetch),
      pulls_ahead_(options.updates == Updates::kSync && !options.servers.empty()),
      can_replay_steps_(options.servers.empty() && options.updates == Updates::kSync &&
                        !settings.prefetch && settings.dense == DenseMode::kAllreduce &&
                        settings.has_constant_rates()),
      updates_(options.updates),
      optimizer_(make_dense_optimizer(settings, *device_, *ops_, network_, client, options)),
      timer_(*device_, !settings.report_file.empty()),
      dense_passes_(*device_),
      whole_steps_(*device_) {
  device_->zero(repeated_losses_.data(), repeated_losses_.size());
  device_->zero(losses_.data(), losses_.size());
  if (!settings.prefetch) return;
  for (const nn::Embeddings& embeddings : model_.embeddings) {
    next_rows_.push_back(device_->allocate(sizeof(float) * max_rows * embeddings.rows.columns));
    if (settings.checkpoints.folder.empty()) continue;
    prefetch_variables_.push_back(
        client.variable(fmt::format("{}prefetched_{}/{}", checkpoint::kTrainingPrefix,
                                    settings.batch_size, embeddings.role),
                        Zeros{},
                        {.shape = Shape{settings.batch_size, embeddings.rows.columns},
                         .partitioner = MaxSize{kMaxPayloadBytes / 2}}));
  }
}

std::vector<Matrix> ModelRunner::in_network(std::uint32_t rows, float* nn::Tensor::* side) const {
  std::vector<Matrix> matrices;
  matrices.reserve(model_.embeddings.size());
  for (const nn::Embeddings& embeddings : model_.embeddings) {
    const nn::Tensor& tensor = embeddings.rows;
    matrices.push_back({tensor.*side, rows, tensor.columns, tensor.stride});
  }
  return matrices;
}

std::vector<Matrix> ModelRunner::in_prefetch(std::uint32_t rows) const {
  std::vector<Matrix> matrices;
  matrices.reserve(next_rows_.size());
  for (const Buffer& buffer : next_rows_) {
    const std::uint32_t columns = model_.embeddings[matrices.size()].rows.columns;
    matrices.push_back({buffer.as<float>(), rows, columns, columns});
  }
  return matrices;
}

template <class Request>
std::vector<Request> ModelRunner::requests(const DeviceSamples& samples,
                                           const std::vector<Matrix>& matrices) const {
  std::vector<Request> all;
  all.reserve(tables_.size());
  for (const Matrix& matrix : matrices) {
    const auto dim = static_cast<std::uint32_t>(matrix.columns / samples.fields().size());
    Matrix own{matrix.data, matrix.rows, dim, matrix.stride};
    for (const auto& [keys, bags] : samples.fields()) {
      all.push_back({.table = tables_[all.size()],
                     .keys = keys,
                     .rows = std::span(own.data, own.extent()),
                     .bags = bags,
                     .stride = own.stride});
      own.data += dim;
    }
  }
  return all;
}

Ticket ModelRunner::fetch(const DeviceSamples& samples, const std::vector<Matrix>& matrices,
                          bool training) {
  const std::vector<Lookup> lookups = requests<Lookup>(samples, matrices);
  return training ? client_.pull_async(lookups, device_->stream())
                  : client_.read_async(lookups, device_->stream());
}

void ModelRunner::take_prefetched(std::uint32_t rows) {
  std::swap(samples_, next_samples_);
  if (rows == 0) return;
  const std::vector<Matrix> from = in_prefetch(rows);
  const std::vector<Matrix> to = in_network(rows, &nn::Tensor::values);
  for (std::size_t i = 0; i < from.size(); ++i) ops_->apply(elementwise::Copy{from[i], {to[i]}});
}

void ModelRunner::forward() {
  const Matrix& numeric = samples_.numeric();
  device_->copy(model_.numeric.values, numeric.data, numeric.extent() * sizeof(float));
  network_.forward(samples_.size());
}

void ModelRunner::backward(const Buffer& losses) {
  const std::uint32_t rows = samples_.size();
  const Matrix& targets = samples_.targets();
  const nn::Tensor& outputs = model_.outputs;
  for (std::uint32_t label = 0; rows != 0 && label < outputs.columns; ++label) {
    const auto [center, spread] = labels_[label].amount.value_or(data::AmountScale{});
    ops_->apply(elementwise::Loss{.outputs = {outputs.values + label, rows, 1, outputs.stride},
                                  .labels = targets.column_range(label, 1),
                                  .losses = {losses.as<float>(), rows, 1, 1},
                                  .gradient = {outputs.gradients + label, rows, 1, outputs.stride},
                                  .scale = 1 / static_cast<float>(samples_.global_size()),
                                  .weights = targets.columns > outputs.columns
                                                 ? targets.column_range(outputs.columns, 1)
                                                 : Matrix{},
                                  .is_squared = labels_[label].amount.has_value(),
                                  .center = center,
                                  .spread = spread});
  }
  network_.backward(rows);
}

// Where the labels and numbers lie depends on nothing else.
Recordings::Shape ModelRunner::shape_of_dense_pass(const Buffer& losses) const {
  return {reinterpret_cast<std::uintptr_t>(samples_.targets().data),
          reinterpret_cast<std::uintptr_t>(losses.data()), samples_.size(), samples_.global_size()};
}

void ModelRunner::dense_pass(const Buffer& losses) {
  const auto work = [&] {
    forward();
    backward(losses);
  };
  const Recordings::Shape shape = shape_of_dense_pass(losses);
  dense_passes_.is_usual(shape) ? dense_passes_.replay(shape, work) : work();
}

bool ModelRunner::replay_step() {
  const std::uint32_t rows = samples_.size();
  Recordings::Shape shape = shape_of_dense_pass(losses_);
  for (const DeviceSamples::Field& field : samples_.fields()) {
    // Bags of varying sizes seldom give the same shape twice, and a capture slows ordinary calls.
    if (rows == 0 || field.keys.size() % rows != 0) return false;
    shape.push_back(field.keys.size());
  }
  if (!whole_steps_.is_usual(shape)) return false;
  const std::vector<Lookup> lookups =
      requests<Lookup>(samples_, in_network(rows, &nn::Tensor::values));
  if (!client_.prepare_replay(lookups, device_->stream())) return false;
  whole_steps_.replay(shape, [&] {
    client_.pull_async(lookups, device_->stream()).wait();
    forward();
    backward(losses_);
    client_
        .push_async(requests<Gradient>(samples_, in_network(rows, &nn::Tensor::gradients)),
                    device_->stream())
        .wait();
  });
  return true;
}

Ticket ModelRunner::fetch_with_prefetch(const data::SampleBatch& batch,
                                        const data::SampleBatch* next, Ticket& next_rows) {
  Ticket rows;
  if (std::exchange(prefetched_, std::nullopt)) {
    take_prefetched(batch.size());
    // Schedules go by the version that the last pull saw.
    if (next == nullptr) rows = client_.pull_async({}, device_->stream());
  } else {
    rows = fetch(samples_, in_network(batch.size(), &nn::Tensor::values), true);
  }
  if (next != nullptr) {
    next_samples_.upload(*next);
    next_rows = fetch(next_samples_, in_prefetch(next->size()), true);
    prefetched_ = {next->offset, next->size()};
  }
  return rows;
}

Ticket ModelRunner::fetch_with_pull_ahead(const data::SampleBatch& batch,
                                          const data::SampleBatch* next) {
  std::optional<Ticket> rows = std::exchange(pulled_ahead_, std::nullopt);
  if (rows) {
    std::swap(samples_, next_samples_);
  } else {
    rows = fetch(samples_, in_network(batch.size(), &nn::Tensor::values), true);
  }
  if (next != nullptr && pulls_ahead_) {
    next_samples_.upload(*next);
    pulled_ahead_ = client_.pull_ahead(
        requests<Lookup>(next_samples_, in_network(next->size(), &nn::Tensor::values)),
        device_->stream());
  }
  return *std::move(rows);
}

PushTicket ModelRunner::attempt(const data::SampleBatch& batch, const data::SampleBatch* next,
                                bool is_repeat) {
  Ticket next_rows;
  Ticket rows = prefetches_ ? fetch_with_prefetch(batch, next, next_rows)
                            : fetch_with_pull_ahead(batch, next);
  optimizer_->before_forward(is_repeat);
  rows.wait();
  timer_.end_part(StepPart::kPull);
  dense_pass(is_repeat ? repeated_losses_ : losses_);
  timer_.end_part(StepPart::kDenseLayers);
  // Waiting before the push means that even a pull that is sent again misses exactly this step.
  next_rows.wait();
  return client_.push_async(
      requests<Gradient>(samples_, in_network(batch.size(), &nn::Tensor::gradients)),
      optimizer_->gradients_to_push(), device_->stream());
}

void ModelRunner::train(const data::SampleBatch& batch, const data::SampleBatch* next) {
  const bool is_timed = timer_.begin_step();
  if (!pulled_ahead_ && !prefetched_) samples_.upload(batch);
  if (can_replay_steps_ && !is_timed && replay_step()) return optimizer_->step();

  std::optional<PushTicket> push;
  if (updates_ == Updates::kQuorum) {
    bool is_repeat = false;
    repeat_until_accepted([&] {
      repeats_ += is_repeat ? 1 : 0;
      const PushResult result = attempt(batch, next, std::exchange(is_repeat, true)).wait();
      timer_.end_part(StepPart::kPush);
      return result;
    });
  } else {
    push = attempt(batch, next, false);
    timer_.end_part(StepPart::kPush);
  }
  optimizer_->step();
  timer_.end_part(StepPart::kDenseUpdate);
  if (push) push->wait();
  timer_.end_part(StepPart::kPush);
}

std::vector<std::int64_t> ModelRunner::SampleRange::ids() const {
  std::vector<std::int64_t> all(size);
  std::iota(all.begin(), all.end(), offset);
  return all;
}

// Prefetched rows are a step older than the tables, so a resumed job could not pull them again.
void ModelRunner::store_state(bool with_dense) {
  if (with_dense) optimizer_->store_state();
  if (!prefetched_ || prefetched_->size == 0) return;
  const std::vector<Matrix> rows = in_prefetch(prefetched_->size);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    prefetch_variables_[i].scatter(prefetched_->ids(), std::span(rows[i].data, rows[i].extent()),
                                   device_->stream());
  }
}

void ModelRunner::load_prefetched(const data::SampleBatch& batch) {
  prefetched_ = {batch.offset, batch.size()};
  next_samples_.upload(batch);
  if (batch.size() == 0) return;
  const std::vector<Matrix> rows = in_prefetch(batch.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    prefetch_variables_[i].gather(prefetched_->ids(), std::span(rows[i].data, rows[i].extent()),
                                  device_->stream());
  }
}

std::string ModelRunner::dense_shapes() const {
  std::string shapes;
  for (const nn::Parameter& parameter : network_.parameters()) {
    shapes += fmt::format("{}{}x{}", shapes.empty() ? "" : " ", parameter.rows, parameter.columns);
  }
  return shapes;
}

double ModelRunner::take_loss() {
  const std::vector<float> losses =
      download(*device_, losses_.as<float>(), losses_.size() / sizeof(float));
  device_->zero(losses_.data(), losses_.size());
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

bool ModelRunner::load_weights() {
  if (!loaded_weights_) {
    const std::span weights(network_.state().data, network_.weight_count());
    loaded_weights_ = {
        client_.variable(kDenseVariable, Zeros{}, {.shape = Shape{std::ssize(weights)}}), weights};
  }
  return client_.pull_variables({&*loaded_weights_, 1}, device_->stream()) != 0;
}

void ModelRunner::predict(const data::SampleBatch& batch, std::vector<Prediction>& predictions) {
  samples_.upload(batch);
  fetch(samples_, in_network(batch.size(), &nn::Tensor::values), false).wait();
  forward();
  const std::size_t stride = model_.outputs.stride;
  const std::vector<float> outputs =
      download(*device_, model_.outputs.values, batch.size() * stride);
  const std::size_t width = samples_.targets().columns;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    const std::span targets = batch.targets.subspan(row * width, width);
    const float weight =
        width > labels_.size() && targets.back() != data::kNoLabel ? targets.back() : 1;
    for (std::size_t label = 0; label < labels_.size(); ++label) {
      const auto [center, spread] = labels_[label].amount.value_or(data::AmountScale{});
      predictions.push_back(
          {outputs[row * stride + label] * spread + center, targets[label], weight});
    }
  }
}

std::uint64_t ModelRunner::digest() {
  std::uint64_t digest = optimizer_->digest();
  for (const Table& table : tables_) digest = mix(digest) + table.digest();
  return digest;
}

}  // namespace hotrow::train
