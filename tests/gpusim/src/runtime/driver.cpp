// The driver functions that programs can get from cudaGetDriverEntryPoint. None of them makes a
// context, or changes what cudaGetLastError returns.
#include "runtime/driver.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "runtime/api.h"
#include "runtime/contexts.h"

using namespace gpusim;

namespace {

bool is_device(int device) { return device >= 0 && device < config().devices; }

CUresult get_device(CUdevice* device, int ordinal) {
  if (device == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!is_device(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult get_primary_context_state(CUdevice device, unsigned* flags, int* active) {
  if (flags == nullptr || active == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock;
  *flags = 0;
  *active = primary_context(device).active ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult get_current_context(CUcontext* context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *context = this_thread().has_context ? &primary_context(this_thread().device) : nullptr;
  return CUDA_SUCCESS;
}

// A thread that is left without a context is on device 0, like a new one.
CUresult set_current_context(CUcontext context) {
  int device = 0;
  while (context != nullptr && is_device(device) && context != &primary_context(device)) ++device;
  if (!is_device(device)) return CUDA_ERROR_INVALID_CONTEXT;
  this_thread().device = device;
  this_thread().has_context = context != nullptr;
  return CUDA_SUCCESS;
}

const EntryPoint* find_entry_point(std::string_view name) {
  static const std::array entry_points{
      EntryPoint{"cuCtxGetCurrent", 4000, reinterpret_cast<void*>(get_current_context)},
      EntryPoint{"cuCtxSetCurrent", 4000, reinterpret_cast<void*>(set_current_context)},
      EntryPoint{"cuDeviceGet", 2000, reinterpret_cast<void*>(get_device)},
      EntryPoint{"cuDevicePrimaryCtxGetState", 7000,
                 reinterpret_cast<void*>(get_primary_context_state)},
  };
  for (const std::span all :
       {std::span<const EntryPoint>(entry_points), virtual_memory_functions()}) {
    const auto found = std::ranges::find(all, name, &EntryPoint::name);
    if (found != all.end()) return &*found;
  }
  return nullptr;
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return query([&] {
    require(symbol != nullptr && version <= CUDART_VERSION &&
            flags <= cudaEnablePerThreadDefaultStream);
    out(function) = nullptr;
    cudaDriverEntryPointQueryResult result = cudaDriverEntryPointSuccess;
    const EntryPoint* entry = find_entry_point(symbol);
    if (entry == nullptr) {
      report(format("the driver function %s is not simulated", symbol));
      result = cudaDriverEntryPointSymbolNotFound;
    } else if (version < entry->first_version) {
      result = cudaDriverEntryPointVersionNotSufficent;
    } else {
      *function = entry->function;
    }
    if (status != nullptr) *status = result;
  });
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(symbol, function, CUDART_VERSION, flags, status);
}
