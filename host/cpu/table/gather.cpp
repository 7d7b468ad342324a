#include "host/cpu/table/gather.h"

#include <algorithm>
#include <array>
#include <vector>

#include "host/cpu/runtime/simd.h"

namespace hotrow::cpu {
namespace {

constexpr std::uint32_t kRowsPerTask = 4096;

struct RowRange {
  Feature feature;
  std::uint32_t first_row;
  std::uint32_t end_row;
};

template <class Dim>
void copy_rows(const RowRange range, const float* const* sources, Dim dim) {
  for (std::uint32_t row = range.first_row; row < range.end_row; ++row) {
    if (row + kPrefetchDistance < range.end_row) {
      prefetch(sources[row + kPrefetchDistance], dim);
      prefetch(range.feature.row(row + kPrefetchDistance), dim);
    }
    copy_floats(range.feature.row(row), sources[row], dim);
  }
}

template <class Dim>
void pool_rows(const RowRange range, const float* const* sources, Dim dim) {
  const Feature& feature = range.feature;
  for (std::uint32_t bag = range.first_row; bag < range.end_row; ++bag) {
    float* __restrict sum = feature.row(bag);
    std::fill_n(sum, std::size_t{dim}, 0.F);
    for (std::uint32_t key = feature.bag_begin(bag); key < feature.bag_begin(bag + 1); ++key) {
      if (key + kPrefetchDistance < feature.key_count) {
        prefetch(sources[key + kPrefetchDistance], dim);
      }
      const float weight = feature.weight(key);
      const float* __restrict source = sources[key];
      for (std::size_t at = 0; at < dim; ++at) sum[at] += weight * source[at];
    }
    const float divisor = feature.divisor(bag);
    if (divisor == 1) continue;
    for (std::size_t at = 0; at < dim; ++at) sum[at] = divide_or_zero(sum[at], divisor);
  }
}

void fill(const RowRange& range, const float* const* sources, std::uint32_t dim) {
  vectorised_for_dim(dim, [&](auto width) {
    if (range.feature.offsets == nullptr) {
      copy_rows(range, sources, width);
    } else {
      pool_rows(range, sources, width);
    }
  });
}

}  // namespace

void gather(const Batch& batch, std::span<const float* const> sources, ThreadPool& threads) {
  std::vector<RowRange> ranges;
  for (const Feature& feature : batch.features()) {
    for (std::uint32_t row = 0; row < feature.row_count; row += kRowsPerTask) {
      ranges.push_back({feature, row, std::min(feature.row_count, row + kRowsPerTask)});
    }
  }
  threads.run(ranges.size(), batch.size(), [&](std::size_t index) {
    const Feature& feature = ranges[index].feature;
    fill(ranges[index], sources.data() + feature.begin, batch.segments()[feature.segment].dim);
  });
}

void gather(const Batch& batch, const Segment& segment, std::span<const float* const> sources) {
  for (const Feature& feature : batch.features_of(segment)) {
    fill({feature, 0, feature.row_count}, sources.data() + (feature.begin - segment.begin),
         segment.dim);
  }
}

const float* zero_row() {
  static constexpr std::array<float, kMaxDim> kZeros{};
  return kZeros.data();
}

}  // namespace hotrow::cpu
