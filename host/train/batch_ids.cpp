#include "host/train/batch_ids.h"

#include <utility>

namespace hotrow::train {

template <class T>
std::span<const T> BatchIds::upload(std::span<const T> values, Buffer& buffer) {
  const std::size_t bytes = values.size() * sizeof(T);
  if (bytes == 0) return {};
  if (bytes > buffer.size()) {
    device_->synchronize();  // Queued work may still read the old one.
    buffer = device_->allocate(2 * bytes);
  }
  device_->copy(buffer.data(), values.data(), bytes);
  return {buffer.as<T>(), values.size()};
}

void BatchIds::upload(const data::SampleBatch& batch) {
  std::span keys = upload(batch.keys, keys_);
  std::span weights = upload(batch.weights, weights_);
  std::span offsets = upload(batch.offsets, offsets_);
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
