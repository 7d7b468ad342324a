#include <cub/device/device_radix_sort.cuh>

#include "cuda/runtime/sort.h"

namespace hotrow::gpu {

void sort_pairs(const Queue& queue, const PairSort& sort, void* space, std::size_t& space_bytes) {
  check(cub::DeviceRadixSort::SortPairs(space, space_bytes, sort.keys, sort.sorted_keys,
                                        sort.values, sort.sorted_values, sort.count, 0,
                                        sort.key_bits, queue.stream),
        "sort a batch");
}

}  // namespace hotrow::gpu
