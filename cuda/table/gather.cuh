// gather() copies or pools rows straight into a batch's features. ids[position] names each key's
// row, or is kNoRow for zeros, and tables[segment].row(id) is its address.
//
// Threads are numbered across rows, one per Vec, so accesses coalesce and no lane idles at any dim.

#pragma once

#include "cuda/runtime/stored_vec.cuh"
#include "cuda/table/device_batch.cuh"
#include "cuda/table/table_ref.h"

namespace hotrow::gpu {

// A gather from these takes only the general tables, which a gather from TableRefs skips.
struct GeneralTableRef {
  TableRef table;
};

namespace detail {

__device__ inline bool is_taken(const TableRef& table) { return !table.is_general(); }
__device__ inline bool is_taken(const GeneralTableRef& rows) { return rows.table.is_general(); }
template <class Rows>
__device__ bool is_taken(const Rows& /*rows*/) {
  return true;
}

// These return null for a key that has no row.
__device__ inline const float* row_of(const GeneralTableRef& rows, std::uint32_t id) {
  return rows.table.has(id) ? rows.table.row(id) : nullptr;
}
template <class Rows>
__device__ const float* row_of(const Rows& rows, std::uint32_t id) {
  return id == kNoRow ? nullptr : rows.row(id);
}

__device__ inline Precision precision_of(const GeneralTableRef& rows) {
  return rows.table.precision;
}
template <class Rows>
__device__ Precision precision_of(const Rows& /*rows*/) {
  return Precision::kFloat32;
}

template <int Width>
__device__ Vec<Width> load_or_zero(const float* row, std::uint32_t vector, Precision precision) {
  return row == nullptr ? Vec<Width>{} : load_weights<Width>(row, vector, precision);
}

template <int Width, class Rows>
__device__ void copy_rows(const Feature& feature, std::uint32_t vectors, const std::uint32_t* ids,
                          const Rows& rows) {
  const std::uint32_t total = feature.row_count * vectors;
  for (std::uint32_t first = blockIdx.x * kBlockThreads * kLoadsInFlight + threadIdx.x;
       first < total; first += threads_in_row() * kLoadsInFlight) {
    std::array<Vec<Width>, kLoadsInFlight> loaded{};
#pragma unroll
    for (std::uint32_t i = 0; i < kLoadsInFlight; ++i) {
      const std::uint32_t at = first + i * kBlockThreads;
      if (at < total)
        loaded[i] =
            load_or_zero<Width>(row_of(rows, ids[at / vectors]), at % vectors, precision_of(rows));
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kLoadsInFlight; ++i) {
      const std::uint32_t at = first + i * kBlockThreads;
      if (at < total)
        store_output(loaded[i], feature.row(at / vectors), at % vectors, feature.precision);
    }
  }
}

template <int Width, class Rows>
__device__ void pool_rows(const Feature& feature, std::uint32_t vectors, const std::uint32_t* ids,
                          const Rows& rows) {
  for_each_index(feature.row_count * vectors, [&](std::uint32_t at) {
    const std::uint32_t bag = at / vectors;
    const std::uint32_t vector = at % vectors;
    const std::uint32_t end = feature.bag_begin(bag + 1);
    Vec<Width> sum{};
    std::uint32_t key = feature.bag_begin(bag);
    // All the addresses come before any row, or each load would wait for the addition before it.
#pragma unroll 1
    for (; key + kLoadsInFlight <= end; key += kLoadsInFlight) {
      std::array<const float*, kLoadsInFlight> found{};
      std::array<Vec<Width>, kLoadsInFlight> loaded{};
#pragma unroll
      for (std::uint32_t i = 0; i < kLoadsInFlight; ++i) found[i] = row_of(rows, ids[key + i]);
#pragma unroll
      for (std::uint32_t i = 0; i < kLoadsInFlight; ++i)
        loaded[i] = load_or_zero<Width>(found[i], vector, precision_of(rows));
#pragma unroll
      for (std::uint32_t i = 0; i < kLoadsInFlight; ++i) sum += loaded[i] * feature.weight(key + i);
    }
#pragma unroll 1
    for (; key < end; ++key)
      sum += load_or_zero<Width>(row_of(rows, ids[key]), vector, precision_of(rows)) *
             feature.weight(key);
    const float divisor = feature.divisor(bag);
    for (float& value : sum.values) value = divide_or_zero(value, divisor);
    store_output(sum, feature.row(bag), vector, feature.precision);
  });
}

// Left to itself, ptxas saves registers by loading a bag's rows one at a time.
template <class Tables>
__global__ void __launch_bounds__(kBlockThreads, 4)
    gather_rows(BatchRef batch, const std::uint32_t* ids, Tables tables) {
  if (batch.is_refused()) return;
  const Feature feature = batch.features[blockIdx.y];
  const SegmentRef segment = batch.segments[feature.segment];
  const auto rows = tables[feature.segment];
  if (!is_taken(rows)) return;
  with_width(segment.width, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    if (feature.offsets == nullptr) {
      copy_rows<kWidth>(feature, segment.dim / kWidth, ids + feature.begin, rows);
    } else {
      pool_rows<kWidth>(feature, segment.dim / kWidth, ids + feature.begin, rows);
    }
  });
}

}  // namespace detail

template <class Tables>
void gather(const DeviceBatch& batch, const std::uint32_t* ids, Tables tables) {
  const dim3 grid = grid_over(batch.host().features(), [&](const Feature& feature) {
    const std::uint32_t total = feature.row_count * batch.segments()[feature.segment].vectors();
    return feature.offsets == nullptr ? ceil_div(total, kLoadsInFlight) : total;
  });
  launch(batch.queue(), detail::gather_rows<Tables>, grid, batch.ref(), ids, tables);
}

}  // namespace hotrow::gpu
