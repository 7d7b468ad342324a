// The few calls that the CUDA runtime lacks are made to the driver, whose functions the runtime
// finds. That spares a link to the driver's library, which a machine without a GPU does not have.

#pragma once

#include <cuda.h>

#include "cuda/runtime/runtime.h"

namespace hotrow::gpu {

// Returns null if the driver lacks it.
template <class Function>
Function* driver_function(const char* name) noexcept {
  void* address = nullptr;
#if CUDART_VERSION >= 13000
  constexpr unsigned kSignaturesOfVersion = 12000;
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &address, kSignaturesOfVersion, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
  warn_on_failure(status, "find a function of the driver");
  return reinterpret_cast<Function*>(address);
}

}  // namespace hotrow::gpu
