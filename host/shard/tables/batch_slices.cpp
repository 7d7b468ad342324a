#include "host/shard/tables/batch_slices.h"

#include <algorithm>
#include <vector>

namespace hotrow {
namespace {

using VisitFeature = std::function<void(const Feature&)>;

void slice_by_keys(const Feature& whole, std::size_t most_keys, const VisitFeature& visit) {
  for (std::uint32_t first = 0; first < whole.key_count;) {
    Feature slice = whole;
    slice.key_count = slice.row_count =
        static_cast<std::uint32_t>(std::min<std::size_t>(most_keys, whole.key_count - first));
    slice.keys += first;
    if (whole.weights != nullptr) slice.weights += first;
    if (whole.rows != nullptr) slice.rows = whole.row(first);
    visit(slice);
    first += slice.key_count;
  }
}

void slice_by_bags(Device& device, const Feature& whole, std::size_t most_keys,
                   const VisitFeature& visit) {
  std::vector<std::int64_t> offsets(std::size_t{whole.row_count} + 1);
  device.synchronize();  // This refuses a capture before a copy can spoil it.
  device.copy(offsets.data(), whole.offsets, offsets.size() * sizeof(std::int64_t));
  device.synchronize();
  Feature on_host = whole;
  on_host.offsets = offsets.data();
  check_offsets(on_host);

  const BufferPool staging(device.staging_memory());
  for (auto first = offsets.begin(); first + 1 != offsets.end();) {
    const std::int64_t start = *first;
    const auto past =
        std::upper_bound(first + 2, offsets.end(), start + static_cast<std::int64_t>(most_keys));
    const Buffer rebased = staging.acquire((past - first) * sizeof(std::int64_t));
    std::transform(first, past, rebased.as<std::int64_t>(),
                   [=](std::int64_t offset) { return offset - start; });
    Feature slice = whole;
    slice.offsets = rebased.as<std::int64_t>();
    slice.row_count = static_cast<std::uint32_t>(past - first - 1);
    slice.key_count = static_cast<std::uint32_t>(past[-1] - start);
    slice.first_offset = 0;
    slice.keys += start - whole.first_offset;
    if (whole.weights != nullptr) slice.weights += start - whole.first_offset;
    slice.rows = whole.row(static_cast<std::uint32_t>(first - offsets.begin()));
    visit(slice);
    device.synchronize();  // before those offsets' memory is reused
    first = past - 1;
  }
}

}  // namespace

void for_each_slice(Device& device, const Batch& batch,
                    const std::function<std::size_t(std::uint32_t table)>& most_keys,
                    const std::function<void(const Batch& slice)>& visit) {
  for (const Feature& feature : batch.features()) {
    const Segment& segment = batch.segments()[feature.segment];
    const auto visit_feature = [&](const Feature& slice) {
      visit(Batch({{segment.table, segment.dim, slice}}));
    };
    if (feature.offsets == nullptr) {
      slice_by_keys(feature, most_keys(segment.table), visit_feature);
    } else {
      slice_by_bags(device, feature, most_keys(segment.table), visit_feature);
    }
  }
}

Batch keys_where(const Batch& batch, const std::function<bool(std::uint32_t table)>& passes) {
  std::vector<Batch::Entry> entries;
  for (const Segment& segment : batch.segments()) {
    if (!passes(segment.table)) continue;
    for (const Feature& feature : batch.features_of(segment))
      entries.push_back(
          {segment.table, 1, packed_feature(feature.keys, feature.key_count, nullptr, 1)});
  }
  return Batch(std::move(entries));
}

}  // namespace hotrow
