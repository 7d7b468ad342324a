// A PairSort describes a stable sort of `count` pairs by the low `key_bits` of their keys.

#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/runtime/runtime.h"

namespace hotrow::gpu {

struct PairSort {
  const std::uint32_t* keys;
  std::uint32_t* sorted_keys;
  const std::uint32_t* values;
  std::uint32_t* sorted_values;
  std::uint32_t count;
  int key_bits;
};

// With no `space`, this only sets `space_bytes` to the device memory that the sort needs.
void sort_pairs(const Queue& queue, const PairSort& sort, void* space, std::size_t& space_bytes);

}  // namespace hotrow::gpu
