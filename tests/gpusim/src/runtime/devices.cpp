// Device selection, properties, limits and peer access.
#include <cstdio>
#include <cstring>

#include "base/memory.h"
#include "runtime/contexts.h"
#include "runtime/pool.h"
#include "runtime/streams.h"

using namespace gpusim;

namespace {

cudaDeviceProp properties(int device) {
  cudaDeviceProp p = {};
  std::strcpy(p.name, "gpusim (simulated sm_90)");
  std::snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "gpusim-%hhd", config().machine_devices[device]);
  p.major = kArchitecture / 10;
  p.minor = kArchitecture % 10;
  p.totalGlobalMem = config().memory_bytes;
  p.multiProcessorCount = config().sms;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = kMaxThreadsPerBlock;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.memPitch = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = kMaxThreadsPerSm;
  p.maxBlocksPerMultiProcessor = kMaxBlocksPerSm;
  p.regsPerBlock = p.regsPerMultiprocessor = kRegistersPerSm;
  p.sharedMemPerBlock = kSharedDefault;
  p.sharedMemPerBlockOptin = kSharedOptIn;
  p.sharedMemPerMultiprocessor = kSharedPerSm;
  p.reservedSharedMemPerBlock = kSharedReserved;
  p.totalConstMem = 64 << 10;
  p.textureAlignment = 512;
  p.l2CacheSize = 50 << 20;
  p.persistingL2CacheMaxSize = 30 << 20;
  p.accessPolicyMaxWindowSize = 128 << 20;
  p.memoryBusWidth = 5120;
  p.asyncEngineCount = 3;
  p.pciBusID = config().machine_devices[device] + 1;
  p.canMapHostMemory = p.concurrentKernels = p.unifiedAddressing = p.streamPrioritiesSupported =
      p.globalL1CacheSupported = p.localL1CacheSupported = p.managedMemory =
          p.concurrentManagedAccess = p.computePreemptionSupported =
              p.canUseHostPointerForRegisteredMem = p.cooperativeLaunch = p.hostRegisterSupported =
                  1;
  p.memoryPoolsSupported = config().memory_pools ? 1 : 0;
  return p;
}

// The capabilities not listed are absent.
int attribute_value(cudaDeviceAttr attribute, const cudaDeviceProp& p) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock:
      return p.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX ... cudaDevAttrMaxBlockDimZ:
      return p.maxThreadsDim[attribute - cudaDevAttrMaxBlockDimX];
    case cudaDevAttrMaxGridDimX ... cudaDevAttrMaxGridDimZ:
      return p.maxGridSize[attribute - cudaDevAttrMaxGridDimX];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(p.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(p.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(p.sharedMemPerMultiprocessor);
    case cudaDevAttrReservedSharedMemoryPerBlock:
      return static_cast<int>(p.reservedSharedMemPerBlock);
    case cudaDevAttrTotalConstantMemory:
      return static_cast<int>(p.totalConstMem);
    case cudaDevAttrWarpSize:
      return p.warpSize;
    case cudaDevAttrMaxPitch:
      return static_cast<int>(p.memPitch);
    case cudaDevAttrMaxRegistersPerBlock:
      return p.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor:
      return p.regsPerMultiprocessor;
    case cudaDevAttrTextureAlignment:
      return static_cast<int>(p.textureAlignment);
    case cudaDevAttrMultiProcessorCount:
      return p.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor:
      return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrComputeCapabilityMajor:
      return p.major;
    case cudaDevAttrComputeCapabilityMinor:
      return p.minor;
    case cudaDevAttrPciBusId:
      return p.pciBusID;
    case cudaDevAttrGlobalMemoryBusWidth:
      return p.memoryBusWidth;
    case cudaDevAttrL2CacheSize:
      return p.l2CacheSize;
    case cudaDevAttrMaxPersistingL2CacheSize:
      return p.persistingL2CacheMaxSize;
    case cudaDevAttrMaxAccessPolicyWindowSize:
      return p.accessPolicyMaxWindowSize;
    case cudaDevAttrAsyncEngineCount:
      return p.asyncEngineCount;
    case cudaDevAttrComputeMode:
      return config().occupied.any() ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    case cudaDevAttrMemoryPoolsSupported:
      return p.memoryPoolsSupported;
    case cudaDevAttrClockRate:
      return 1980000;
    case cudaDevAttrMemoryClockRate:
      return 2619000;
    case cudaDevAttrGpuOverlap:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrStreamPrioritiesSupported:
    case cudaDevAttrGlobalL1CacheSupported:
    case cudaDevAttrLocalL1CacheSupported:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrConcurrentManagedAccess:
    case cudaDevAttrComputePreemptionSupported:
    case cudaDevAttrCanUseHostPointerForRegisteredMem:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrHostRegisterSupported:
      return 1;
    default:
      return 0;
  }
}

// Limits are remembered but have no effect.
size_t& limit_value(cudaLimit limit) {
  static auto& values = *new std::map<std::pair<int, cudaLimit>, size_t>;
  return values.try_emplace({this_thread().device, limit}, limit == cudaLimitStackSize ? 1024 : 0)
      .first->second;
}

cudaError_t set_peer_access(int peer, bool enabled, cudaError_t if_unchanged,
                            const char* call = __builtin_FUNCTION()) {
  return api(
      [&] {
        const int device = this_thread().device;
        require_device(peer);
        require(peer != device, cudaErrorInvalidDevice);
        require(config().peer_access, cudaErrorPeerAccessUnsupported);
        require(memory().peer_enabled(device, peer) != enabled, if_unchanged);
        if (enabled) activate_context(peer, call);
        memory().set_peer(device, peer, enabled);
      },
      call);
}

}  // namespace

cudaError_t cudaRuntimeGetVersion(int* version) {
  if (version != nullptr) *version = CUDART_VERSION;
  return version != nullptr ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  if (count != nullptr) *count = config().devices;
  return query([&] { require(count); });
}

cudaError_t cudaGetDevice(int* device) {
  return query([&] { out(device) = this_thread().device; });
}

cudaError_t cudaSetDevice(int device) {
  return query([&] {
    require_device(device);
    bind_context(device, "cudaSetDevice");
  });
}

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  return query([&] {
    require_device(device);
    activate_context(device, "cudaInitDevice");
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
  return query([&] {
    require_device(device);
    out(result) = properties(device);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return query([&] {
    require_device(device);
    require(attribute > 0 && attribute < cudaDevAttrMax);
    out(value) = attribute_value(attribute, properties(device));
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return query([&] {
    require_device(device);
    std::snprintf(&out(id), length, "0000:%02X:00.0", properties(device).pciBusID);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return api([&] {
    for (Stream* stream : Handles<Stream>::live())
      if (stream->end.capture && stream->device == this_thread().device)
        break_capture(*stream->end.capture, cudaErrorStreamCaptureUnsupported,
                      "cudaDeviceSynchronize");
    require_safe_during_capture("cudaDeviceSynchronize");
    synchronize_device(this_thread().device, "cudaDeviceSynchronize");
  });
}

cudaError_t cudaDeviceReset() {
  return query([&] {
    synchronize_device(this_thread().device, "cudaDeviceReset");
    memory().release_device(this_thread().device);
    Pool::trim_all(this_thread().device);
    primary_context(this_thread().device).active = false;
    engine().sticky_error = this_thread().last_error = cudaSuccess;
  });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return api([&] { limit_value(limit) = value; });
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return api([&] { out(value) = limit_value(limit); });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return query([&] { out(flags) = cudaDeviceMapHost; });
}

// These settings have no effect, but making them needs a context.
cudaError_t cudaSetDeviceFlags(unsigned) {
  return api([] {});
}
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) {
  return api([] {});
}
cudaError_t cudaCtxResetPersistingL2Cache() {
  return api([] {});
}

extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return query([&] {
    require_device(device);
    require_device(peer);
    out(can) = device != peer && config().peer_access;
  });
}

cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int device,
                                      int peer) {
  const cudaError_t error = cudaDeviceCanAccessPeer(value, device, peer);
  if (error == cudaSuccess && attribute != cudaDevP2PAttrAccessSupported &&
      attribute != cudaDevP2PAttrNativeAtomicSupported)
    *value = 0;
  return error;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return set_peer_access(peer, true, cudaErrorPeerAccessAlreadyEnabled);
}
cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return set_peer_access(peer, false, cudaErrorPeerAccessNotEnabled);
}
