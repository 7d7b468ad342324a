// Device, pinned, managed and stream-ordered allocation.
#include "base/memory.h"
#include "base/stats.h"
#include "runtime/streams.h"

using namespace gpusim;

struct CUmemPoolHandle_st {
  int device;
  u32 peers = 0;
  u64 release_threshold = 0;
  u64 most_used = 0;
  std::map<u64, u64> sizes;  // of its allocations, by address

  u64 used() {
    std::erase_if(sizes, [](const auto& entry) { return !memory().find(entry.first); });
    u64 total = 0;
    for (const auto& [address, size] : sizes) total += size;
    return total;
  }
};

using Pools = Handles<CUmemPoolHandle_st>;

namespace {

// The calls of one kind of memory.
struct Family {
  MemoryKind kind;
  const char *allocate, *free;
};
constexpr Family kDevice{MemoryKind::Device, "cudaMalloc", "cudaFree"};
constexpr Family kManaged{MemoryKind::Managed, "cudaMallocManaged", "cudaFree"};
constexpr Family kPinned{MemoryKind::Pinned, "cudaHostAlloc", "cudaFreeHost"};
constexpr Family kRegistered{MemoryKind::Registered, "cudaHostRegister", "cudaHostUnregister"};
constexpr Family kPooled{MemoryKind::Device, "cudaMallocAsync", "cudaFreeAsync"};

Allocation& allocate(const Family& family, int device, size_t bytes) {
  Allocation* allocation = memory().allocate(family.kind, device, bytes);
  if (!allocation && engine().backlog()) {  // stream-ordered frees may be pending
    engine().wait(engine().submit({}, device, engine().pending_on(device)));
    allocation = memory().allocate(family.kind, device, bytes);
  }
  require(allocation, cudaErrorMemoryAllocation);
  StatsLine("malloc", engine().region, device)
      .text("name", family.allocate)
      .count("bytes", bytes)
      .count("device_bytes_in_use", memory().used(device));
  return *allocation;
}

cudaError_t allocate_now(const Family& family, void** pointer, size_t bytes,
                         unsigned host_flags = 0) {
  return api([&] {
    out(pointer) = nullptr;
    require_safe_during_capture(family.allocate);
    if (!bytes) return;
    Allocation& allocation = allocate(family, this_thread().device, bytes);
    allocation.host_flags = host_flags;
    *pointer = reinterpret_cast<void*>(allocation.begin);
  });
}

Allocation check_free(const Family& family, void* pointer) {
  const Allocation* a = memory().find(u64(pointer));
  const bool right_kind =
      a && (a->kind == family.kind || (a->kind == MemoryKind::Managed && &family == &kDevice));
  if (!right_kind || a->begin != u64(pointer) || a->variable)
    fail(
        &family == &kRegistered ? cudaErrorHostMemoryNotRegistered : cudaErrorInvalidValue,
        format("%s(%p): ", family.free, pointer) +
            (a ? "not the start of an allocation it can free" : memory().explain(u64(pointer), 1)));
  StatsLine("free", engine().region, a->device).text("name", family.free).count("bytes", a->size);
  return *a;
}

// Freeing waits for the device, except for memory that came from a pool.
cudaError_t free_now(const Family& family, void* pointer) {
  return api([&] {
    if (!pointer) return;
    require_safe_during_capture(family.free);
    const Allocation allocation = check_free(family, pointer);
    const bool on_device = allocation.kind == MemoryKind::Device;
    if (!allocation.pooled)
      synchronize_device(on_device ? allocation.device : this_thread().device, family.free);
    memory().release(allocation.begin);
  });
}

cudaMemPool_t default_pool(int device) {
  static cudaMemPool_t pools[kMaxDevices];
  require_device(device);
  return pools[device] ? pools[device] : pools[device] = Pools::create({device});
}

cudaMemPool_t& current_pool(int device) {
  static cudaMemPool_t pools[kMaxDevices];
  require_device(device);
  return Pools::live().contains(pools[device]) ? pools[device]
                                               : pools[device] = default_pool(device);
}

void allocate_from(CUmemPoolHandle_st& pool, void** pointer, size_t bytes) {
  out(pointer) = nullptr;
  if (!bytes) return;
  Allocation& allocation = allocate(kPooled, pool.device, bytes);
  allocation.pooled = true;
  allocation.peers = pool.peers;
  pool.sizes[allocation.begin] = bytes;
  pool.most_used = std::max(pool.most_used, pool.used());
  *pointer = reinterpret_cast<void*>(allocation.begin);
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate_now(kDevice, pointer, bytes);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate_now(kManaged, pointer, bytes);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_now(kPinned, pointer, bytes);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return allocate_now(kPinned, pointer, bytes, flags);
}
cudaError_t cudaFree(void* pointer) { return free_now(kDevice, pointer); }
cudaError_t cudaFreeHost(void* pointer) { return free_now(kPinned, pointer); }
cudaError_t cudaHostUnregister(void* pointer) { return free_now(kRegistered, pointer); }

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  if (!pitch) return cudaErrorInvalidValue;
  *pitch = align_up(width, 512);
  return cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return api([&] {
    require(pointer && bytes && !memory().is_device_address(u64(pointer)));
    Allocation* allocation = memory().register_host(u64(pointer), bytes, this_thread().device);
    require(allocation, cudaErrorHostMemoryAlreadyRegistered);
    allocation->host_flags = flags;
    StatsLine("malloc", engine().region, allocation->device)
        .text("name", kRegistered.allocate)
        .count("bytes", bytes);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned) {
  return api([&] {
    require(out(memory().find(u64(host_pointer))).kind != MemoryKind::Device);
    out(device_pointer) = host_pointer;
  });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* pointer) {
  return api([&] { out(flags) = out(memory().find(u64(pointer))).host_flags; });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api([&] {
    void* address = const_cast<void*>(pointer);
    const Allocation* a = memory().find(u64(pointer));
    if (!a)
      out(attributes) = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, address};
    else if (a->kind == MemoryKind::Device)
      out(attributes) = {cudaMemoryTypeDevice, a->device, address, nullptr};
    else
      out(attributes) = {
          a->kind == MemoryKind::Managed ? cudaMemoryTypeManaged : cudaMemoryTypeHost, a->device,
          address, address};
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api([&] {
    if (free) *free = config().memory_bytes - memory().used(this_thread().device);
    if (total) *total = config().memory_bytes;
  });
}

cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, cudaMemLocation, unsigned,
                                 cudaStream_t) {
  return api([&] {
    const Allocation& allocation = out(memory().find(u64(pointer)));
    require(allocation.kind == MemoryKind::Managed && allocation.contains(u64(pointer), bytes));
  });
}

cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise,
                          cudaMemLocation location) {
  return cudaMemPrefetchAsync(pointer, bytes, location, 0);
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return api([&] { allocate_from(*current_pool(resolve(stream).device), pointer, bytes); });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t) {
  return api([&] { allocate_from(Pools::get(pool), pointer, bytes); });
}

// The memory goes when the last copy of the operation does: once it has run, or with its graph.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api([&] {
    if (!pointer) return;
    Stream& target = resolve(stream);
    check_free(kPooled, pointer);
    const std::shared_ptr<void> owner(pointer, [](void* p) { memory().release(u64(p)); });
    enqueue(target, {kPooled.free, cudaGraphNodeTypeMemFree, [owner](Task&) {
                       const u64 address = u64(owner.get());
                       const Allocation* a = memory().find(address);
                       if (!a)
                         throw DeviceError{cudaErrorIllegalAddress,
                                           "cudaFreeAsync: " + memory().explain(address, 1)};
                       if (owner.use_count() > 1) poison(a->host(address), a->size);
                       return Step::Done;
                     }});
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { out(pool) = default_pool(device); });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { out(pool) = current_pool(device); });
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return api([&] { current_pool(device) = &Pools::get(pool); });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return api([&] {
    require(pool && properties);
    if (properties->location.type != cudaMemLocationTypeDevice)
      fail(cudaErrorNotSupported, "only device memory pools are simulated");
    require_device(properties->location.id);
    *pool = Pools::create({properties->location.id});
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return api([&] {
    require(pool != default_pool(Pools::get(pool).device));
    Pools::destroy(pool);
  });
}

// A pool never holds on to freed memory.
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) {
  return api([&] { Pools::get(pool); });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return api([&] {
    CUmemPoolHandle_st& pool = Pools::get(handle);
    if (attribute == cudaMemPoolAttrReleaseThreshold)
      pool.release_threshold = out(static_cast<u64*>(value));
    if (attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh)
      pool.most_used = 0;
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return api([&] {
    CUmemPoolHandle_st& pool = Pools::get(handle);
    const bool high =
        attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh;
    if (attribute < cudaMemPoolAttrReleaseThreshold)
      out(static_cast<int*>(value)) = 1;  // the reuse policies
    else
      out(static_cast<u64*>(value)) = attribute == cudaMemPoolAttrReleaseThreshold
                                          ? pool.release_threshold
                                      : high ? pool.most_used
                                             : pool.used();
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t handle, const cudaMemAccessDesc* grants,
                                 size_t count) {
  return api([&] {
    CUmemPoolHandle_st& pool = Pools::get(handle);
    for (size_t i = 0; i < count; ++i) {
      const int peer = grants[i].location.id;
      require_device(peer);
      pool.peers = (pool.peers & ~(1u << peer)) | u32(grants[i].flags != cudaMemAccessFlagsProtNone)
                                                      << peer;
    }
    for (const auto& [address, size] : pool.sizes)
      if (Allocation* allocation = memory().find(address)) allocation->peers = pool.peers;
  });
}
