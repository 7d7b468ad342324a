#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/row_kernels.h"
#include "cuda/runtime/stored_vec.cuh"

namespace hotrow::gpu {
namespace {

template <class Function>
__global__ void for_each_element(Function function) {
  for_each_index(function.count, function);
}

template <class Format>
__global__ void narrow_array(std::uint16_t* to, const float* from, std::size_t count) {
  narrow_values<Format>(to, from, count);
}

template <class Format>
__global__ void widen_array(float* to, const std::uint16_t* from, std::size_t count) {
  for_each_index(static_cast<std::uint32_t>(count / 4), [&](std::uint32_t i) {
    const NarrowVec<4> narrowed = reinterpret_cast<const NarrowVec<4>*>(from)[i];
    Vec<4> wide{};
    for (int at = 0; at < 4; ++at) wide[at] = Format::widen(narrowed.values[at]);
    wide.store(to, i);
  });
}

}  // namespace

void run(const Queue& queue, const RowOperation& operation) {
  with_row_function(operation, [&](auto function) {
    launch(queue, for_each_element<decltype(function)>, grid_for(function.count), function);
  });
}

void narrow(const Queue& queue, std::uint16_t* to, const float* from, std::size_t count,
            Precision precision) {
  with_narrow_format(precision, [&](auto format) {
    launch(queue, narrow_array<decltype(format)>, grid_for(count / 4), to, from, count);
  });
}

void widen(const Queue& queue, float* to, const std::uint16_t* from, std::size_t count,
           Precision precision) {
  with_narrow_format(precision, [&](auto format) {
    launch(queue, widen_array<decltype(format)>, grid_for(count / 4), to, from, count);
  });
}

}  // namespace hotrow::gpu
