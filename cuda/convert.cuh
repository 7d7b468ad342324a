#pragma once

#include "cuda/launch.cuh"
#include "cuda/vec.cuh"
#include "host/core/precision.h"

namespace hotrow::gpu {

// Four 16-bit values, moved by one instruction.
struct alignas(8) NarrowVec {
  std::array<std::uint16_t, 4> values;
};

// The threads of a grid row share `count` values, a multiple of 4.
template <class Format>
__device__ void narrow_values(std::uint16_t* to, const float* from, std::size_t count) {
  for_each_index(static_cast<std::uint32_t>(count / 4), [&](std::uint32_t i) {
    const Vec<4> wide = Vec<4>::load(from, i);
    NarrowVec narrowed{};
    for (int at = 0; at < 4; ++at) narrowed.values[at] = Format::narrow(wide[at]);
    reinterpret_cast<NarrowVec*>(to)[i] = narrowed;
  });
}

}  // namespace hotrow::gpu
