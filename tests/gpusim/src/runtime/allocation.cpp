// Device, pinned and managed allocation.
#include "runtime/allocation.h"

#include "base/stats.h"
#include "runtime/pool.h"

namespace gpusim {

Allocation& allocate(const char* call, MemoryKind kind, int device, u64 bytes,
                     std::shared_ptr<Backing> backing) {
  Allocation* allocation = memory().allocate(kind, device, bytes, std::move(backing));
  if (allocation == nullptr) fail(cudaErrorMemoryAllocation);
  StatsLine("malloc", engine().region, device)
      .text("name", call)
      .count("bytes", bytes)
      .count("device_bytes_in_use", reserved_bytes(device));
  return *allocation;
}

Allocation& allocation_to_free(const char* call, MemoryKind kind, void* pointer) {
  Allocation* a = memory().find(to_address(pointer));
  const bool right_kind =
      a != nullptr && (a->kind == kind ||
                       (a->kind == MemoryKind::kManaged && call == std::string_view("cudaFree")));
  if (!right_kind || a->begin != to_address(pointer) || a->variable)
    fail(kind == MemoryKind::kRegistered ? cudaErrorHostMemoryNotRegistered : cudaErrorInvalidValue,
         format("%s(%p): ", call, pointer) + (a != nullptr
                                                  ? "not the start of an allocation it can free"
                                                  : memory().explain(to_address(pointer), 1)));
  StatsLine("free", engine().region, a->device).text("name", call).count("bytes", a->size);
  return *a;
}

}  // namespace gpusim

using namespace gpusim;

namespace {

// When the device is full, the driver takes back what the pools do not use. It does not wait for
// what they have yet to free.
std::shared_ptr<Backing> reserve_or_reclaim(int device, u64 bytes) {
  if (auto backing = reserve_block(device, bytes)) return backing;
  Pool::trim_all(device);
  return reserve_block(device, bytes);
}

cudaError_t allocate_now(const char* call, MemoryKind kind, void** pointer, size_t bytes,
                         unsigned host_flags = 0) {
  return api(
      [&] {
        out(pointer) = nullptr;
        require_safe_during_capture(call);
        if (bytes == 0) return;
        const int device = this_thread().device;
        Allocation& allocation =
            allocate(call, kind, device, bytes,
                     kind == MemoryKind::kDevice ? reserve_or_reclaim(device, bytes) : nullptr);
        allocation.host_flags = host_flags;
        *pointer = reinterpret_cast<void*>(allocation.begin);
      },
      call);
}

// Freeing waits for the device that the memory was allocated on, unless it came from a pool. Memory
// that is not on a device is mapped into the current one too, so that is waited for as well.
cudaError_t free_now(const char* call, MemoryKind kind, void* pointer) {
  return api(
      [&] {
        if (pointer == nullptr) return;
        require_safe_during_capture(call);
        const Allocation allocation = allocation_to_free(call, kind, pointer);
        if (allocation.kind != MemoryKind::kDevice && allocation.device != this_thread().device)
          wait_for_device(this_thread().device, call);
        if (allocation.pool_peers == nullptr) synchronize_device(allocation.device, call);
        memory().release(allocation.begin);
      },
      call);
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate_now(__func__, MemoryKind::kDevice, pointer, bytes);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate_now(__func__, MemoryKind::kManaged, pointer, bytes);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_now("cudaHostAlloc", MemoryKind::kPinned, pointer, bytes);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return allocate_now("cudaHostAlloc", MemoryKind::kPinned, pointer, bytes, flags);
}
cudaError_t cudaFree(void* pointer) { return free_now(__func__, MemoryKind::kDevice, pointer); }
cudaError_t cudaFreeHost(void* pointer) { return free_now(__func__, MemoryKind::kPinned, pointer); }
cudaError_t cudaHostUnregister(void* pointer) {
  return free_now(__func__, MemoryKind::kRegistered, pointer);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  if (pitch == nullptr) return cudaErrorInvalidValue;
  *pitch = align_up(width, 512);
  return cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return api([&] {
    require(pointer && bytes && !memory().is_device_address(to_address(pointer)));
    require_safe_during_capture("cudaHostRegister");
    Allocation* allocation =
        memory().register_host(to_address(pointer), bytes, this_thread().device);
    require(allocation, cudaErrorHostMemoryAlreadyRegistered);
    allocation->host_flags = flags;
    StatsLine("malloc", engine().region, allocation->device)
        .text("name", "cudaHostRegister")
        .count("bytes", bytes);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned) {
  return api([&] {
    require(out(memory().find(to_address(host_pointer))).kind != MemoryKind::kDevice);
    out(device_pointer) = host_pointer;
  });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* pointer) {
  return api([&] { out(flags) = out(memory().find(to_address(pointer))).host_flags; });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api([&] {
    void* address = const_cast<void*>(pointer);
    const Allocation* a = memory().find(to_address(pointer));
    if (!a)
      out(attributes) = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, address};
    else if (a->kind == MemoryKind::kDevice)
      out(attributes) = {cudaMemoryTypeDevice, a->device, address, nullptr};
    else
      out(attributes) = {
          a->kind == MemoryKind::kManaged ? cudaMemoryTypeManaged : cudaMemoryTypeHost, a->device,
          address, address};
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api([&] {
    if (free) *free = unreserved_bytes(this_thread().device);
    if (total) *total = config().memory_bytes;
  });
}

cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, cudaMemLocation, unsigned,
                                 cudaStream_t) {
  return api([&] {
    const Allocation& allocation = out(memory().find(to_address(pointer)));
    require(allocation.kind == MemoryKind::kManaged &&
            allocation.contains(to_address(pointer), bytes));
  });
}

cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise,
                          cudaMemLocation location) {
  return cudaMemPrefetchAsync(pointer, bytes, location, 0);
}
