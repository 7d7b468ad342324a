#include "host/client/homes/pooled_lists.h"

#include <algorithm>

namespace hotrow {
namespace {

NarrowMatrix narrow_matrix(const Feature& feature) {
  return {reinterpret_cast<std::uint16_t*>(feature.rows), feature.stride, feature.precision};
}

}  // namespace

std::vector<PooledLists> PooledLists::take_from(Batch& batch, std::span<const std::uint64_t> ids,
                                                std::uint32_t shards) {
  std::vector<PooledLists> by_shard(shards);
  if (std::ranges::all_of(batch.segments(),
                          [](const Segment& each) { return each.home == kNoHome; }))
    return by_shard;
  std::vector<Batch::Entry> rest;
  for (const Segment& segment : batch.segments()) {
    std::size_t rows = 0;
    for (const Feature& feature : batch.features_of(segment)) rows += feature.row_count;
    const bool is_pooled = segment.home != kNoHome && has_long_bags(segment.size(), rows);
    for (const Feature& feature : batch.features_of(segment)) {
      const Feature routed = is_pooled ? packed_feature(nullptr, 0, nullptr, segment.dim) : feature;
      rest.push_back({segment.table, segment.dim, routed, segment.lr, segment.home});
      if (!is_pooled) continue;
      PooledLists& lists = by_shard[segment.home];
      lists.features_.push_back(feature);
      lists.heads_.push_back({ids[segment.table], segment.dim, feature.key_count, feature.row_count,
                              feature.offsets != nullptr, feature.weights != nullptr,
                              feature.pooling, feature.first_offset});
    }
  }
  batch = Batch(std::move(rest));
  return by_shard;
}

void PooledLists::write(std::byte* to, bool with_rows, Stager& stager) {
  Device& device = stager.device();
  const protocol::PooledLayout layout(heads_);
  offsets_.resize(features_.size());
  for (std::size_t i = 0; i < features_.size(); ++i) {
    const Feature& feature = features_[i];
    const protocol::PooledLayout::Place& place = layout.place(i);
    device.copy(to + place.keys, feature.keys, feature.key_count * sizeof(Key));
    if (feature.weights != nullptr)
      device.copy(to + place.weights, feature.weights, feature.key_count * sizeof(float));
    if (feature.offsets != nullptr) {
      offsets_[i] =
          stager.acquire_staging((std::size_t{feature.row_count} + 1) * sizeof(std::int64_t));
      device.copy(offsets_[i].data(), feature.offsets, offsets_[i].size());
      device.copy(to + place.offsets, feature.offsets, offsets_[i].size());
    }
    if (!with_rows) continue;
    auto* const rows = reinterpret_cast<float*>(to + layout.input_bytes() + place.rows);
    const std::uint32_t dim = heads_[i].dim;
    if (feature.is_narrow()) {
      device.apply(WidenRows{feature.row_count * dim, dim, narrow_matrix(feature), rows});
    } else {
      device.copy_rows(rows, dim, feature.rows, feature.stride, feature.row_count, dim);
    }
  }
}

void PooledLists::check_offsets() const {
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    Feature on_host = features_[i];
    on_host.offsets = offsets_[i].as<std::int64_t>();
    hotrow::check_offsets(on_host);
  }
}

void PooledLists::read_rows(const Buffer& rows, Device& device) const {
  const protocol::PooledLayout layout(heads_);
  for (std::size_t i = 0; i < features_.size(); ++i) {
    const Feature& feature = features_[i];
    const auto* const pooled = rows.as<float>(layout.place(i).rows);
    const std::uint32_t dim = heads_[i].dim;
    if (feature.is_narrow()) {
      device.apply(RoundRows{feature.row_count * dim, dim, pooled, narrow_matrix(feature)});
    } else {
      device.copy_rows(feature.rows, feature.stride, pooled, dim, feature.row_count, dim);
    }
  }
}

}  // namespace hotrow
