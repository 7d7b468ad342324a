#pragma once

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/stored_vec.cuh"
#include "host/rows/precision.h"

namespace hotrow::gpu {

// The threads of a grid row share `count` values, a multiple of 4.
template <class Format>
__device__ void narrow_values(std::uint16_t* to, const float* from, std::size_t count) {
  for_each_index(static_cast<std::uint32_t>(count / 4), [&](std::uint32_t i) {
    const Vec<4> wide = Vec<4>::load(from, i);
    NarrowVec<4> narrowed{};
    for (int at = 0; at < 4; ++at) narrowed.values[at] = narrow_within_range<Format>(wide[at]);
    reinterpret_cast<NarrowVec<4>*>(to)[i] = narrowed;
  });
}

}  // namespace hotrow::gpu
