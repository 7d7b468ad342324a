#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/row_kernels.h"
#include "cuda/runtime/stored_vec.cuh"

namespace hotrow::gpu {
namespace {

template <class Function>
__global__ void for_each_element(Function function) {
  for_each_index(function.count, function);
}

// This many fit the 4 KiB that every CUDA version allows a kernel's arguments.
using CopyList = std::array<ValueCopy, 128>;

__global__ void copy_each(const __grid_constant__ CopyList copies) {
  const ValueCopy copy = copies[blockIdx.y];
  for_each_index(copy.count / 4, [&](std::uint32_t i) {
    const Vec<4> values =
        load_weights<4>(static_cast<const float*>(copy.from), i, copy.from_precision);
    if (copy.to_precision == Precision::kFloat32)
      return values.store(static_cast<float*>(copy.to), i);
    with_narrow_format(copy.to_precision, [&]<class Format>(Format) {
      NarrowVec<4> narrowed{};
      for (int at = 0; at < 4; ++at) narrowed.values[at] = narrow_within_range<Format>(values[at]);
      static_cast<NarrowVec<4>*>(copy.to)[i] = narrowed;
    });
  });
}

}  // namespace

void run(const Queue& queue, const RowOperation& operation) {
  with_row_function(operation, [&](auto function) {
    launch(queue, for_each_element<decltype(function)>, grid_for(function.count), function);
  });
}

void copy_values(const Queue& queue, std::span<const ValueCopy> copies) {
  while (!copies.empty()) {
    CopyList list{};
    const std::span some = copies.first(std::min(copies.size(), list.size()));
    std::ranges::copy(some, list.begin());
    launch(queue, copy_each, grid_over(some, [](const ValueCopy& copy) { return copy.count / 4; }),
           list);
    copies = copies.subspan(some.size());
  }
}

}  // namespace hotrow::gpu
