#include "host/train/device_samples.h"

#include <utility>

namespace hotrow::train {

void DeviceSamples::upload(const data::SampleBatch& batch) {
  const std::size_t bytes = batch.memory.size();
  if (!device_->is_gpu()) {
    memory_ = batch.memory;
  } else {
    if (bytes > memory_.size()) {
      device_->synchronize();  // Queued work may still read the old one.
      memory_ = device_->allocate(2 * bytes);
    }
    device_->copy(memory_.data(), batch.memory.data(), bytes);
  }
  const auto on_device = [&]<class T>(std::span<const T> values) {
    const auto offset = reinterpret_cast<const std::byte*>(values.data()) - batch.memory.data();
    return std::span(memory_.as<T>(static_cast<std::size_t>(offset)), values.size());
  };
  const auto matrix = [&](std::span<const float> values, std::size_t width) {
    const auto columns = static_cast<std::uint32_t>(width);
    return Matrix{on_device(values).data(), batch.size(), columns, columns};
  };
  global_size_ = batch.global_size;
  targets_ = matrix(batch.targets, shape_.targets);
  numeric_ = matrix(batch.numeric, shape_.numbers);

  std::span keys = on_device(batch.keys);
  std::span weights = on_device(batch.weights);
  std::span offsets = on_device(batch.offsets);
  const auto take = [](auto& span, std::size_t count) {
    return std::exchange(span, span.subspan(count)).first(count);
  };
  fields_.clear();
  for (const data::Column& column : columns_) {
    if (!column.is_bag()) {
      fields_.push_back({take(keys, batch.size()), {}});
      continue;
    }
    Bags bags{take(offsets, batch.size() + 1), Pooling::kSum};
    const auto count =
        static_cast<std::size_t>(batch.offsets[batch.offsets.size() - offsets.size() - 1]);
    bags.weights = take(weights, count);
    if (column.role == data::Role::kIds) bags = {bags.offsets, Pooling::kMean};
    fields_.push_back({take(keys, count), bags});
  }
}

}  // namespace hotrow::train
