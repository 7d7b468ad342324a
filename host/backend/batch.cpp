#include "host/backend/batch.h"

#include <fmt/format.h>

#include <algorithm>

#include "hotrow/error.h"

namespace hotrow {
namespace {

void check_limit(std::uint64_t count, std::uint64_t limit, const char* what) {
  if (count <= limit) return;
  throw InvalidArgument(
      fmt::format("one call can take {} {}, not {}; split it into several", limit, what, count));
}

}  // namespace

Batch::Batch(std::vector<Entry> entries) {
  check_limit(entries.size(), kMaxFeatures, "lists of keys");
  std::ranges::stable_sort(entries, {}, &Entry::table);
  features_.reserve(entries.size());
  for (Entry& entry : entries) {
    Feature& feature = entry.feature;
    check_limit(std::uint64_t{size()} + feature.key_count, kMaxBatchKeys, "keys");
    check_limit(std::uint64_t{feature.row_count} * entry.dim, kMaxFeatureFloats,
                "floats per list of keys");
    feature.begin = size();
    if (segments_.empty() || segments_.back().table != entry.table) {
      const auto index = static_cast<std::uint32_t>(features_.size());
      segments_.push_back(
          {entry.table, entry.dim, index, index, size(), size(), entry.lr, entry.home});
    }
    feature.segment = static_cast<std::uint32_t>(segments_.size() - 1);
    segments_.back().end = feature.end();
    ++segments_.back().end_feature;
    features_.push_back(feature);
  }
}

std::size_t Batch::scratch_bytes() const {
  constexpr std::size_t kBytesPerKey = 64;
  std::size_t bytes = 0;
  for (const Segment& segment : segments_)
    bytes += segment.size() * (kBytesPerKey + segment.dim * sizeof(float));
  return bytes;
}

bool Batch::has_bags() const {
  return std::ranges::any_of(features_, [](const Feature& f) { return f.offsets != nullptr; });
}

Precision Batch::write_precision() const {
  const auto first = std::ranges::find_if(features_, &Feature::key_count);
  return first == features_.end() ? Precision::kFloat32 : first->precision;
}

void check_offsets(const Feature& feature) {
  if (feature.offsets == nullptr) return;
  for (std::uint32_t index = 0; index <= feature.row_count; ++index) {
    if (feature.offset_is_valid(index)) continue;
    const auto at = [&](std::uint32_t i) {
      return static_cast<std::int64_t>(static_cast<std::uint64_t>(feature.offsets[i]) -
                                       feature.first_offset);
    };
    throw InvalidArgument(fmt::format(
        "{} ({}), but offset {}{} is {}{}", kOffsetsRule, feature.key_count, index,
        feature.first_offset == 0 ? "" : fmt::format(", less {},", feature.first_offset), at(index),
        index == feature.row_count ? "" : fmt::format(" and the next is {}", at(index + 1))));
  }
}

}  // namespace hotrow
