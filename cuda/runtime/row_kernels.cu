#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/row_kernels.h"

namespace hotrow::gpu {
namespace {

template <class Function>
__global__ void for_each_element(Function function) {
  for_each_index(function.count, function);
}

}  // namespace

void run(const Queue& queue, const RowOperation& operation) {
  with_row_function(operation, [&](auto function) {
    launch(queue, for_each_element<decltype(function)>, grid_for(function.count), function);
  });
}

}  // namespace hotrow::gpu
