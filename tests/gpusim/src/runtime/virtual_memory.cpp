// The driver's virtual memory management, by which processes share device memory. An allocation is
// a file in memory, so it lasts for as long as any process has it mapped or has a handle to it.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>

#include "base/memory.h"
#include "base/stats.h"
#include "runtime/api.h"
#include "runtime/driver.h"

namespace gpusim {
namespace {

// This follows the allocation's bytes in its file.
struct PhysicalLabel {
  std::array<char, 8> magic = {'g', 'p', 'u', 's', 'i', 'm', 'v', 'm'};
  int location = 0;  // the device's number on the machine
  bool is_shareable = false;
};

class PhysicalMemory : public Backing {
 public:
  PhysicalMemory(int file, u64 bytes, PhysicalLabel label, std::shared_ptr<Backing> charge)
      : file(file), bytes(bytes), label(label), charge_(std::move(charge)) {}
  ~PhysicalMemory() override { close(file); }

  const int file;
  const u64 bytes;
  const PhysicalLabel label;

 private:
  std::shared_ptr<Backing> charge_;  // null in a process that imported it
};

using PhysicalHandle = CUmemGenericAllocationHandle;

auto& physical_handles() {
  static auto* handles = new std::map<PhysicalHandle, std::shared_ptr<PhysicalMemory>>;
  return *handles;
}

PhysicalHandle add_physical(std::shared_ptr<PhysicalMemory> memory) {
  static PhysicalHandle last = 0;
  physical_handles()[++last] = std::move(memory);
  return last;
}

bool is_visible(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
         location.id < config().devices;
}

// Only whole reservations can be mapped.
Allocation* whole_reservation(CUdeviceptr address, size_t bytes) {
  Allocation* const found = memory().find(address);
  if (found == nullptr || !found->is_reserved) return nullptr;
  if (found->begin == address && found->size == bytes) return found;
  report("using a part of a reserved range of addresses is not simulated");
  return nullptr;
}

CUresult get_granularity(size_t* bytes, const CUmemAllocationProp* properties,
                         CUmemAllocationGranularity_flags) {
  if (bytes == nullptr || properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

CUresult create_physical(PhysicalHandle* handle, size_t bytes,
                         const CUmemAllocationProp* properties, unsigned long long flags) {
  if (handle == nullptr || properties == nullptr || bytes == 0 || bytes % kPageBytes != 0 ||
      flags != 0 || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
    return CUDA_ERROR_INVALID_VALUE;
  if (!is_visible(properties->location)) return CUDA_ERROR_INVALID_DEVICE;
  if (properties->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    return CUDA_ERROR_NOT_SUPPORTED;
  const Lock lock;
  const int device = properties->location.id;
  std::shared_ptr<Backing> charge = reserve_block(device, bytes);
  if (charge == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  const PhysicalLabel label{.location = config().machine_devices[device],
                            .is_shareable = properties->requestedHandleTypes != 0};
  const int file = memfd_create("gpusim-device-memory", MFD_CLOEXEC);
  if (pwrite(file, &label, sizeof label, static_cast<off_t>(bytes)) != sizeof label)
    fatal("cannot make a file for simulated memory");
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (pages == MAP_FAILED) fatal("cannot map simulated memory");
  poison(static_cast<u8*>(pages), bytes);
  munmap(pages, bytes);
  *handle = add_physical(std::make_shared<PhysicalMemory>(file, bytes, label, std::move(charge)));
  StatsLine("malloc", engine().region, device)
      .text("name", "cuMemCreate")
      .count("bytes", bytes)
      .count("device_bytes_in_use", reserved_bytes(device));
  return CUDA_SUCCESS;
}

CUresult release_physical(PhysicalHandle handle) {
  const Lock lock;
  return physical_handles().erase(handle) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult export_physical(void* descriptor, PhysicalHandle handle, CUmemAllocationHandleType type,
                         unsigned long long flags) {
  const Lock lock;
  const auto found = physical_handles().find(handle);
  if (descriptor == nullptr || found == physical_handles().end() || flags != 0 ||
      type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !found->second->label.is_shareable)
    return CUDA_ERROR_INVALID_VALUE;
  const int file = dup(found->second->file);
  *static_cast<int*>(descriptor) = file;
  return file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult import_physical(PhysicalHandle* handle, void* descriptor, CUmemAllocationHandleType type) {
  const auto given = static_cast<int>(to_address(descriptor));
  struct stat status{};
  PhysicalLabel label{.magic = {}};
  if (handle == nullptr || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
      fstat(given, &status) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  const off_t bytes = status.st_size - static_cast<off_t>(sizeof label);
  if (pread(given, &label, sizeof label, bytes) != sizeof label ||
      label.magic != PhysicalLabel().magic)
    return CUDA_ERROR_INVALID_VALUE;
  const int file = fcntl(given, F_DUPFD_CLOEXEC, 0);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  const Lock lock;
  *handle = add_physical(std::make_shared<PhysicalMemory>(file, bytes, label, nullptr));
  return CUDA_SUCCESS;
}

CUresult reserve_addresses(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr,
                           unsigned long long flags) {
  if (address == nullptr || bytes == 0 || bytes % kPageBytes != 0 || alignment > kPageBytes ||
      flags != 0)
    return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  const Allocation* const reservation = memory().reserve(bytes);
  if (reservation == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reservation->begin;
  return CUDA_SUCCESS;
}

CUresult free_addresses(CUdeviceptr address, size_t bytes) {
  const Lock lock;
  const Allocation* const reservation = whole_reservation(address, bytes);
  if (reservation == nullptr || reservation->backing != nullptr) return CUDA_ERROR_INVALID_VALUE;
  memory().release(address);
  return CUDA_SUCCESS;
}

CUresult map_physical(CUdeviceptr address, size_t bytes, size_t offset, PhysicalHandle handle,
                      unsigned long long flags) {
  const Lock lock;
  Allocation* const reservation = whole_reservation(address, bytes);
  const auto found = physical_handles().find(handle);
  if (reservation == nullptr || reservation->backing != nullptr || offset != 0 || flags != 0 ||
      found == physical_handles().end() || bytes > found->second->bytes)
    return CUDA_ERROR_INVALID_VALUE;
  reservation->backing = found->second;
  memory().map(*reservation, found->second->file, found->second->label.location);
  return CUDA_SUCCESS;
}

// This waits for nothing, so work that still uses the addresses faults.
CUresult unmap_physical(CUdeviceptr address, size_t bytes) {
  const Lock lock;
  Allocation* const reservation = whole_reservation(address, bytes);
  if (reservation == nullptr || reservation->backing == nullptr) return CUDA_ERROR_INVALID_VALUE;
  memory().map(*reservation, -1, -1);
  reservation->backing = nullptr;
  return CUDA_SUCCESS;
}

CUresult set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* grants,
                    size_t count) {
  const Lock lock;
  Allocation* const reservation = whole_reservation(address, bytes);
  if (reservation == nullptr || reservation->backing == nullptr || grants == nullptr)
    return CUDA_ERROR_INVALID_VALUE;
  for (const auto& [location, flags] : std::span(grants, count)) {
    if (!is_visible(location) ||
        (!config().peer_access && config().machine_devices[location.id] != reservation->location()))
      return CUDA_ERROR_INVALID_DEVICE;
    if (flags == CU_MEM_ACCESS_FLAGS_PROT_READ) return CUDA_ERROR_NOT_SUPPORTED;
    memory().grant(*reservation, location.id, flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
  }
  return CUDA_SUCCESS;
}

}  // namespace

std::span<const EntryPoint> virtual_memory_functions() {
  const auto entry = [](std::string_view name, auto* function) {
    return EntryPoint{name, 10020, reinterpret_cast<void*>(function)};
  };
  static const std::array all{entry("cuMemAddressFree", free_addresses),
                              entry("cuMemAddressReserve", reserve_addresses),
                              entry("cuMemCreate", create_physical),
                              entry("cuMemExportToShareableHandle", export_physical),
                              entry("cuMemGetAllocationGranularity", get_granularity),
                              entry("cuMemImportFromShareableHandle", import_physical),
                              entry("cuMemMap", map_physical),
                              entry("cuMemRelease", release_physical),
                              entry("cuMemSetAccess", set_access),
                              entry("cuMemUnmap", unmap_physical)};
  return all;
}

}  // namespace gpusim
