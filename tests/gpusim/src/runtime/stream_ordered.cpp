// Stream-ordered allocation and the memory pool API. None of these calls waits for the device.

#include "runtime/allocation.h"
#include "runtime/pool.h"

using namespace gpusim;

struct CUmemPoolHandle_st {
  std::shared_ptr<Pool> pool;
};

using Pools = Handles<CUmemPoolHandle_st>;

namespace {

Pool& pool_of(cudaMemPool_t handle) { return *Pools::get(handle).pool; }

cudaMemPool_t create_pool(int device, u64 max_bytes) {
  require_device(device);
  if (!config().memory_pools) fail(cudaErrorNotSupported, "the device has no memory pools");
  return Pools::create({std::make_shared<Pool>(device, max_bytes)});
}

cudaMemPool_t default_pool(int device) {
  static PerDevice<cudaMemPool_t> pools;
  require_device(device);
  if (pools[device] == nullptr) pools[device] = create_pool(device, 0);
  return pools[device];
}

cudaMemPool_t& current_pool(int device) {
  static PerDevice<cudaMemPool_t> pools;
  require_device(device);
  if (pools[device] == nullptr) pools[device] = default_pool(device);
  return pools[device];
}

// On a stream that is being captured these calls become part of the graph. On any other they are
// as unsafe as cudaMalloc.
Stream& stream_for(const char* call, cudaStream_t handle) {
  Stream& stream = resolve(handle);
  if (!stream.end.capture) require_safe_during_capture(call);
  return stream;
}

void allocate_from(Pool& pool, void** pointer, size_t bytes, Stream& stream) {
  out(pointer) = nullptr;
  if (bytes == 0) return;
  Allocation& allocation = allocate("cudaMallocAsync", MemoryKind::kDevice, pool.device, bytes,
                                    pool.allocate(bytes, stream));
  allocation.pool_peers = &pool.peers;
  *pointer = reinterpret_cast<void*>(allocation.begin);
}

// The memory goes when the last copy of the operation does: once it has run, or with its graph.
Operation free_operation(void* pointer) {
  const std::shared_ptr<void> owner(pointer, [](void* p) { memory().release(to_address(p)); });
  return {"cudaFreeAsync", cudaGraphNodeTypeMemFree, [owner](Task&) {
            const u64 address = to_address(owner.get());
            const Allocation* a = memory().find(address);
            if (a == nullptr)
              throw DeviceError{cudaErrorIllegalAddress,
                                "cudaFreeAsync: " + memory().explain(address, 1)};
            if (owner.use_count() > 1) poison(a->host(address), a->size);
            return Step::kDone;
          }};
}

// For calls that read or change a pool outside any stream's order.
cudaError_t pool_call(const std::function<void()>& body, const char* call = __builtin_FUNCTION()) {
  return api(
      [&] {
        require_safe_during_capture(call);
        body();
      },
      call);
}

// Null if the attribute is not a reuse policy.
bool* reuse_policy(Pool& pool, cudaMemPoolAttr attribute) {
  switch (attribute) {
    case cudaMemPoolReuseFollowEventDependencies:
      return &pool.follows_event_dependencies;
    case cudaMemPoolReuseAllowOpportunistic:
      return &pool.allows_opportunistic_reuse;
    case cudaMemPoolReuseAllowInternalDependencies:
      return &pool.allows_internal_dependencies;
    default:
      return nullptr;
  }
}

u64 size_attribute(const Pool& pool, cudaMemPoolAttr attribute) {
  switch (attribute) {
    case cudaMemPoolAttrReleaseThreshold:
      return pool.release_threshold;
    case cudaMemPoolAttrReservedMemCurrent:
      return pool.reserved();
    case cudaMemPoolAttrReservedMemHigh:
      return pool.most_reserved;
    case cudaMemPoolAttrUsedMemCurrent:
      return pool.used();
    case cudaMemPoolAttrUsedMemHigh:
      return pool.most_used;
    default:
      fail(cudaErrorInvalidValue);
  }
}

}  // namespace

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t handle) {
  return api([&] {
    Stream& stream = stream_for("cudaMallocAsync", handle);
    allocate_from(pool_of(current_pool(stream.device)), pointer, bytes, stream);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return api([&] {
    allocate_from(pool_of(pool), pointer, bytes, stream_for("cudaMallocFromPoolAsync", stream));
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  return api([&] {
    require(config().memory_pools, cudaErrorNotSupported);
    if (pointer == nullptr) return;
    Stream& stream = stream_for("cudaFreeAsync", handle);
    const auto block = std::dynamic_pointer_cast<PoolBlock>(
        allocation_to_free("cudaFreeAsync", MemoryKind::kDevice, pointer).backing);
    enqueue(stream, free_operation(pointer));
    if (block && !stream.end.capture) block->begin_free(stream);
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { out(pool) = default_pool(device); });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { out(pool) = current_pool(device); });
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return api([&] {
    require(pool_of(pool).device == device);
    current_pool(device) = pool;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return pool_call([&] {
    require(pool != nullptr && out(properties).allocType == cudaMemAllocationTypePinned);
    if (properties->location.type != cudaMemLocationTypeDevice)
      fail(cudaErrorNotSupported, "only device memory pools are simulated");
    *pool = create_pool(properties->location.id, properties->maxSize);
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t handle) {
  return pool_call([&] {
    Pool& pool = pool_of(handle);
    require(handle != default_pool(pool.device));
    if (current_pool(pool.device) == handle) current_pool(pool.device) = default_pool(pool.device);
    pool.close();
    Pools::destroy(handle);
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept_bytes) {
  return pool_call([&] { pool_of(pool).trim(kept_bytes); });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return pool_call([&] {
    Pool& pool = pool_of(handle);
    if (bool* policy = reuse_policy(pool, attribute)) {
      *policy = out(static_cast<int*>(value)) != 0;
      return;
    }
    const u64 bytes = out(static_cast<u64*>(value));
    if (attribute == cudaMemPoolAttrReleaseThreshold) {
      pool.release_threshold = bytes;
    } else if (attribute == cudaMemPoolAttrUsedMemHigh && bytes == 0) {
      pool.most_used = pool.used();
    } else {
      require(attribute == cudaMemPoolAttrReservedMemHigh && bytes == 0);
      pool.most_reserved = pool.reserved();
    }
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return pool_call([&] {
    Pool& pool = pool_of(handle);
    if (const bool* policy = reuse_policy(pool, attribute)) {
      out(static_cast<int*>(value)) = *policy ? 1 : 0;
    } else {
      out(static_cast<u64*>(value)) = size_attribute(pool, attribute);
    }
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t handle, const cudaMemAccessDesc* grants,
                                 size_t count) {
  return pool_call([&] {
    Pool& pool = pool_of(handle);
    for (size_t i = 0; i < count; ++i) {
      require_device(grants[i].location.id);
      pool.peers[grants[i].location.id] = grants[i].flags != cudaMemAccessFlagsProtNone;
    }
  });
}
