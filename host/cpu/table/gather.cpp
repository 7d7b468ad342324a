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
void pool_bag(const Feature& feature, std::uint32_t bag, const float* const* sources, Dim dim,
              float* __restrict sum) {
  std::fill_n(sum, std::size_t{dim}, 0.F);
  const std::uint32_t end = feature.bag_begin(bag + 1);
  for (std::uint32_t key = feature.bag_begin(bag); key < end; ++key) {
    if (key + kPrefetchDistance < feature.key_count) {
      prefetch(sources[key + kPrefetchDistance], dim);
    }
    const float weight = feature.weight(key);
    const float* __restrict source = sources[key];
    for (std::size_t at = 0; at < dim; ++at) sum[at] += weight * source[at];
  }
  const float divisor = feature.divisor(bag);
  if (divisor == 1) return;
  for (std::size_t at = 0; at < dim; ++at) sum[at] = divide_or_zero(sum[at], divisor);
}

template <class Format>
void round_rows(const RowRange range, const float* const* sources, std::size_t dim) {
  const Feature& feature = range.feature;
  std::array<float, kMaxDim> sum;  // NOLINT(*-member-init)
  for (std::uint32_t row = range.first_row; row < range.end_row; ++row) {
    const float* values = sum.data();
    if (feature.offsets != nullptr) {
      pool_bag(feature, row, sources, dim, sum.data());
    } else {
      if (row + kPrefetchDistance < range.end_row) prefetch(sources[row + kPrefetchDistance], dim);
      values = sources[row];
    }
    if (row + kPrefetchDistance < range.end_row)
      prefetch(feature.row(row + kPrefetchDistance), dim / 2);
    auto* const rounded = reinterpret_cast<std::uint16_t*>(feature.row(row));
#pragma omp simd
    for (std::size_t at = 0; at < dim; ++at) rounded[at] = Format::narrow(values[at]);
  }
}

void fill(const RowRange& range, const float* const* sources, std::uint32_t dim) {
  const Feature feature = range.feature;
  if (feature.is_narrow()) {
    return with_narrow_format(feature.precision, [&]<class Format>(Format) {
      vectorised([&] { round_rows<Format>(range, sources, dim); });
    });
  }
  vectorised_for_dim(dim, [&](auto width) {
    if (feature.offsets == nullptr) return copy_rows(range, sources, width);
    for (std::uint32_t bag = range.first_row; bag < range.end_row; ++bag)
      pool_bag(feature, bag, sources, width, feature.row(bag));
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
