// A Batch holds the features of one operation, ordered by table and otherwise as given. Numbering
// their keys in that order gives each a position, which is the order in which repeats are summed.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "host/rows/hash.h"
#include "host/rows/optimizer.h"
#include "host/rows/precision.h"
#include "hotrow/types.h"

namespace hotrow {

// The gradients of one key are added in order in slices of this many, then the slices' sums
// likewise, until one is left. The result depends on nothing but those gradients and their order.
inline constexpr std::uint32_t kSumFanIn = 64;

// Limits that let kernels count in 32 bits and give each feature a row of their grid.
inline constexpr std::uint64_t kMaxBatchKeys = 1U << 30;
inline constexpr std::uint64_t kMaxFeatureFloats = 0x7fffffff;
inline constexpr std::size_t kMaxFeatures = 65535;

// Keys of one table, and the matrix that receives their rows or holds their gradients. The
// pointers are in the memory of the device that works on it.
struct Feature {
  const Key* keys = nullptr;
  float* rows = nullptr;                  // which are 16-bit values if `precision` says so
  const std::int64_t* offsets = nullptr;  // row_count + 1 of them, or null for one row per key
  const float* weights = nullptr;
  std::uint32_t key_count = 0;
  std::uint32_t row_count = 0;
  std::uint32_t stride = 0;
  std::uint32_t first_offset = 0;
  Pooling pooling = Pooling::kSum;
  Precision precision = Precision::kFloat32;
  // Set by Batch: the position of the first key, and the table's index among the batch's tables.
  std::uint32_t begin = 0;
  std::uint32_t segment = 0;

  HOTROW_HD std::uint32_t end() const { return begin + key_count; }
  HOTROW_HD bool is_narrow() const { return precision != Precision::kFloat32; }
  HOTROW_HD float* row(std::uint32_t index) const {
    const std::size_t bytes = std::size_t{index} * (stride * bytes_per_value(precision));
    return reinterpret_cast<float*>(reinterpret_cast<std::byte*>(rows) + bytes);
  }
  HOTROW_HD float weight(std::uint32_t key) const { return weights == nullptr ? 1 : weights[key]; }
  HOTROW_HD std::uint32_t bag_begin(std::uint32_t bag) const {
    return static_cast<std::uint32_t>(offsets[bag]) - first_offset;
  }

  // Whether offsets[index] is in order. The offsets are safe if this holds up to row_count.
  HOTROW_HD bool offset_is_valid(std::uint32_t index) const {
    if (index == 0 && offsets[0] != std::int64_t{first_offset}) return false;
    return index == row_count ? offsets[index] == std::int64_t{first_offset} + key_count
                              : offsets[index] <= offsets[index + 1];
  }

  // Returns the number that a bag's weighted sum is divided by.
  HOTROW_HD float divisor(std::uint32_t bag) const {
    if (pooling == Pooling::kSum) return 1;
    auto total = static_cast<float>(bag_begin(bag + 1) - bag_begin(bag));
    if (weights != nullptr) {
      total = 0;
      for (std::uint32_t key = bag_begin(bag); key < bag_begin(bag + 1); ++key) {
        total += pooling == Pooling::kMean ? weights[key] : weights[key] * weights[key];
      }
    }
    return pooling == Pooling::kMean ? total : std::sqrt(total);
  }
};

inline constexpr const char* kOffsetsRule =
    "bag offsets must start at 0, never fall, and end at the number of keys";

// Throws InvalidArgument if the offsets, which must be in host memory, break that rule.
void check_offsets(const Feature& feature);

HOTROW_HD float divide_or_zero(float value, float divisor) {
  return divisor == 0 ? 0 : value / divisor;
}

// Returns a feature that has one row per key, with no gaps between the rows.
inline Feature packed_feature(const Key* keys, std::uint32_t count, float* rows,
                              std::uint32_t dim) {
  return {.keys = keys, .rows = rows, .key_count = count, .row_count = count, .stride = dim};
}

// The part of a batch that belongs to one table: a range of features and of positions.
struct Segment {
  std::uint32_t table = 0;
  std::uint32_t dim = 0;
  std::uint32_t first_feature = 0;
  std::uint32_t end_feature = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  double lr = kOwnRate;
  std::uint32_t home = kNoHome;  // Only a router looks at this.

  std::uint32_t size() const { return end - begin; }
};

class Batch {
 public:
  struct Entry {
    std::uint32_t table = 0;
    std::uint32_t dim = 0;
    Feature feature;
    double lr = kOwnRate;
    std::uint32_t home = kNoHome;
  };

  // Throws InvalidArgument past the limits above.
  explicit Batch(std::vector<Entry> entries);

  const std::vector<Feature>& features() const { return features_; }
  const std::vector<Segment>& segments() const { return segments_; }
  std::span<const Feature> features_of(const Segment& segment) const {
    return {features_.data() + segment.first_feature, segment.end_feature - segment.first_feature};
  }
  std::uint32_t size() const { return segments_.empty() ? 0 : segments_.back().end; }
  bool has_bags() const;
  // The features of a write all have one precision, apart from those that have no keys.
  Precision write_precision() const;
  // Returns roughly how much scratch memory a call on this batch takes.
  std::size_t scratch_bytes() const;

  void check_offsets() const { std::ranges::for_each(features_, hotrow::check_offsets); }

 private:
  std::vector<Feature> features_;
  std::vector<Segment> segments_;
};

// What becomes of the rows given for a repeated key.
enum class Repeats : std::uint8_t { kSum, kKeepLast };

}  // namespace hotrow
