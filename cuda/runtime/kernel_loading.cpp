#include "cuda/runtime/kernel_loading.h"

#include <mutex>
#include <set>
#include <vector>

#include "cuda/runtime/runtime.h"

namespace hotrow::gpu {
namespace {

// Returns the host functions that stand for the kernels. The list is complete before main() starts,
// or before dlopen() returns.
std::vector<const void*>& kernels() {
  static std::vector<const void*> all;
  return all;
}

}  // namespace

void load_kernels(int ordinal) {
  static std::mutex mutex;
  static std::set<int> loaded;
  const std::lock_guard lock(mutex);
  if (loaded.contains(ordinal)) return;
  const DeviceGuard guard(ordinal);
  for (const void* const kernel : kernels()) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  }
  loaded.insert(ordinal);
}

}  // namespace hotrow::gpu

// nvcc has each source file register its kernels, CUB's among them, through the function that the
// toolkit's crt/host_runtime.h declares. The linker's --wrap sends those calls here first, so no
// list of kernels has to be kept by hand. The linker dictates both names.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void __real___cudaRegisterFunction(void** binary, const char* host_function, char* device_function,
                                   const char* name, int thread_limit, uint3* thread, uint3* block,
                                   dim3* block_shape, dim3* grid_shape, int* warp_size);

[[gnu::visibility("hidden")]] void __wrap___cudaRegisterFunction(
    void** binary, const char* host_function, char* device_function, const char* name,
    int thread_limit, uint3* thread, uint3* block, dim3* block_shape, dim3* grid_shape,
    int* warp_size) {
  hotrow::gpu::kernels().push_back(host_function);
  __real___cudaRegisterFunction(binary, host_function, device_function, name, thread_limit, thread,
                                block, block_shape, grid_shape, warp_size);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
