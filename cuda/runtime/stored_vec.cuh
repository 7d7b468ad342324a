// These helpers load and store Vecs whose values memory may hold in 16 bits.

#pragma once

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/vec.cuh"
#include "host/rows/precision.h"
#include "host/rows/table_spec.h"

namespace hotrow::gpu {

// A NarrowVec holds adjacent 16-bit values, which one instruction moves.
template <int Width>
struct alignas(Width * sizeof(std::uint16_t)) NarrowVec {
  std::array<std::uint16_t, Width> values;
};

template <int Width>
__device__ Vec<Width> load_narrow(const float* record, std::uint32_t vector, Precision precision) {
  const NarrowVec<Width> bits = reinterpret_cast<const NarrowVec<Width>*>(record)[vector];
  Vec<Width> weights{};
  with_narrow_format(precision, [&](auto format) {
    for (int i = 0; i < Width; ++i) weights[i] = format.widen(bits.values[i]);
  });
  return weights;
}

template <int Width>
__device__ Vec<Width> load_weights(const float* record, std::uint32_t vector, Precision precision) {
  return precision == Precision::kFloat32 ? Vec<Width>::load(record, vector)
                                          : load_narrow<Width>(record, vector, precision);
}

// Stores a result for the caller, rounded to the nearest.
template <int Width>
__device__ void store_output(const Vec<Width>& values, float* row, std::uint32_t vector,
                             Precision precision) {
  if (precision == Precision::kFloat32) return values.stream_to(row, vector);
  NarrowVec<Width> bits{};
  with_narrow_format(precision, [&](auto format) {
    for (int i = 0; i < Width; ++i) bits.values[i] = format.narrow(values[i]);
  });
  reinterpret_cast<NarrowVec<Width>*>(row)[vector] = bits;
}

template <int Width>
__device__ void store_weights(const Vec<Width>& weights, float* record, std::uint32_t vector,
                              Precision precision, Rounding rounding) {
  if (precision == Precision::kFloat32) return weights.store(record, vector);
  NarrowVec<Width> bits{};
  with_narrow_format(precision, [&]<class Format>(Format) {
    for (int i = 0; i < Width; ++i)
      bits.values[i] = rounding.narrow<Format>(weights[i], vector * Width + i);
  });
  reinterpret_cast<NarrowVec<Width>*>(record)[vector] = bits;
}

}  // namespace hotrow::gpu
