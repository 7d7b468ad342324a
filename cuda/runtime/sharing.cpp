#include "cuda/runtime/sharing.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "cuda/runtime/driver.h"
#include "host/base/host_device.h"
#include "host/base/log.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// Calling one of these throws OutOfMemory or DeviceError unless the driver succeeds.
template <class Function>
class DriverCall {
 public:
  explicit DriverCall(const char* name) : name_(name), function_(driver_function<Function>(name)) {}

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const CUresult status = function_ == nullptr ? CUDA_ERROR_NOT_FOUND : function_(arguments...);
    if (status == CUDA_ERROR_OUT_OF_MEMORY)
      throw OutOfMemory("the GPU has no room for memory that it shares with a peer");
    if (status != CUDA_SUCCESS)
      throw DeviceError(fmt::format("{} failed with error {}", name_, static_cast<int>(status)));
  }

 private:
  const char* name_;
  Function* function_;
};

struct Driver {
  DriverCall<decltype(cuMemGetAllocationGranularity)> granularity{"cuMemGetAllocationGranularity"};
  DriverCall<decltype(cuMemCreate)> create{"cuMemCreate"};
  DriverCall<decltype(cuMemRelease)> release{"cuMemRelease"};
  DriverCall<decltype(cuMemExportToShareableHandle)> export_handle{"cuMemExportToShareableHandle"};
  DriverCall<decltype(cuMemImportFromShareableHandle)> import_handle{
      "cuMemImportFromShareableHandle"};
  DriverCall<decltype(cuMemAddressReserve)> reserve{"cuMemAddressReserve"};
  DriverCall<decltype(cuMemAddressFree)> unreserve{"cuMemAddressFree"};
  DriverCall<decltype(cuMemMap)> map{"cuMemMap"};
  DriverCall<decltype(cuMemUnmap)> unmap{"cuMemUnmap"};
  DriverCall<decltype(cuMemSetAccess)> set_access{"cuMemSetAccess"};
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

// Owns as much of a segment as has been set up. The device must be current when it is destroyed.
struct Mapping {
  explicit Mapping(std::size_t size) : bytes(size) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    try {
      if (is_mapped) driver().unmap(address, bytes);
      if (address != 0) driver().unreserve(address, bytes);
      if (has_memory) driver().release(memory);
    } catch (const std::exception& error) {
      log_debug(error.what());  // This is expected once the driver has shut down, at exit.
    }
  }

  std::size_t bytes;
  CUmemGenericAllocationHandle memory = 0;
  bool has_memory = false;
  CUdeviceptr address = 0;
  bool is_mapped = false;
};

class Sharing final : public GpuSharing {
 public:
  Sharing(int ordinal, Allocator allocator)
      : ordinal_(ordinal), allocator_(std::move(allocator)), stream_(make_stream(ordinal)) {}

  Segment create(std::size_t bytes) const override {
    const DeviceGuard guard(ordinal_);
    bind_context();
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = kHandleType;
    properties.location = location();
    std::size_t granularity = 0;
    driver().granularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    auto mapping = std::make_shared<Mapping>(round_up(bytes, granularity));
    driver().create(&mapping->memory, mapping->bytes, &properties, 0ULL);
    mapping->has_memory = true;
    int descriptor = -1;
    driver().export_handle(&descriptor, mapping->memory, kHandleType, 0ULL);
    FileDescriptor handle(descriptor);
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);  // A child would merely keep the memory for longer.
    return {map(std::move(mapping)), std::move(handle)};
  }

  Buffer open(const FileDescriptor& handle, std::size_t bytes) const override {
    const DeviceGuard guard(ordinal_);
    bind_context();
    auto mapping = std::make_shared<Mapping>(bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor in a pointer's place
    void* const descriptor = reinterpret_cast<void*>(std::intptr_t{handle.get()});
    driver().import_handle(&mapping->memory, descriptor, kHandleType);
    mapping->has_memory = true;
    return map(std::move(mapping));
  }

  Buffer pin(const Buffer& host_memory) const override {
    const DeviceGuard guard(ordinal_);
    check(cudaHostRegister(host_memory.data(), host_memory.size(),
                           cudaHostRegisterPortable | cudaHostRegisterMapped),
          "pin shared memory");
    Buffer pinned = freed_by(host_memory.data(), host_memory.size(), false, [host_memory] {
      warn_on_failure(cudaHostUnregister(host_memory.data()), "unpin shared memory");
    });
    void* on_device = nullptr;
    check(cudaHostGetDevicePointer(&on_device, pinned.data(), 0), "locate pinned memory");
    if (on_device != pinned.data()) throw DeviceError("this GPU cannot use the host's addresses");
    return pinned;
  }

  void copy(void* to, const void* from, std::size_t bytes) const override {
    const DeviceGuard guard(ordinal_);
    const Queue queue{ordinal_, stream_.get()};
    queue.copy(to, from, bytes);
    queue.synchronize();
  }

 private:
  CUmemLocation location() const { return {CU_MEM_LOCATION_TYPE_DEVICE, ordinal_}; }

  // A guard selects no device on a thread that is already on it, so there may be no context yet.
  void bind_context() const { check(cudaSetDevice(ordinal_), "select a device"); }

  Buffer map(std::shared_ptr<Mapping> mapping) const {
    const std::size_t bytes = mapping->bytes;
    driver().reserve(&mapping->address, bytes, std::size_t{0}, CUdeviceptr{0}, 0ULL);
    driver().map(mapping->address, bytes, std::size_t{0}, mapping->memory, 0ULL);
    mapping->is_mapped = true;
    const CUmemAccessDesc access{location(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    driver().set_access(mapping->address, bytes, &access, std::size_t{1});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers
    auto* const data = reinterpret_cast<std::byte*>(mapping->address);
    return freed_by(data, bytes, true, [held = std::move(mapping)]() mutable { held.reset(); });
  }

  Buffer freed_by(std::byte* data, std::size_t bytes, bool on_gpu,
                  std::function<void()> free) const {
    auto release = [allocator = allocator_, free = std::move(free)](std::byte*) mutable {
      allocator.free_in_background(std::exchange(free, nullptr));
    };
    return {{data, std::move(release)}, bytes, on_gpu};
  }

  int ordinal_;
  Allocator allocator_;
  OwnedStream stream_;
};

}  // namespace

std::shared_ptr<const GpuSharing> make_sharing(int ordinal, const Allocator& allocator) {
  return std::make_shared<Sharing>(ordinal, allocator);
}

}  // namespace hotrow::gpu
