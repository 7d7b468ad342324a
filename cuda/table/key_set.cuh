// A KeySet finds the repeats in a batch. It is a hash set of positions, at most half full, with a
// part for each table. It stores no keys, so it is small enough to stay in L2.

#pragma once

#include "cuda/table/device_batch.cuh"
#include "host/rows/hash.h"

namespace hotrow::gpu {

class KeySet {
 public:
  KeySet(const Queue& queue, const Batch& batch, Scratch& scratch)
      : slots_(scratch.reserve<std::uint32_t>(queue, 2 * std::size_t{batch.size()})) {
    queue.fill(slots_, 0xff, 2 * sizeof(std::uint32_t) * batch.size());
  }

  // Returns the one position that stands for `key` in its table: this one, or an earlier caller's.
  __device__ std::uint32_t insert(const BatchRef& batch, std::uint32_t segment, Key key,
                                  std::uint32_t position) const {
    std::uint32_t* const slots = slots_ + std::size_t{2} * batch.segments[segment].begin;
    const std::uint32_t count = 2 * batch.segments[segment].size();
    for (std::uint32_t at = scale_hash(hash_key(key, ~kGoldenRatio), count);;
         at = at + 1 == count ? 0 : at + 1) {
      // Reading first spares a hot key most of its atomics. A slot is written only once.
      std::uint32_t held = slots[at];
      if (held == kEmpty) held = atomicCAS(&slots[at], kEmpty, position);
      if (held == kEmpty) return position;
      if (batch.key_at(segment, held) == key) return held;
    }
  }

 private:
  static constexpr std::uint32_t kEmpty = 0xffffffff;

  std::uint32_t* slots_;
};

}  // namespace hotrow::gpu
