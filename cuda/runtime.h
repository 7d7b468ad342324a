#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

#include "host/core/buffer_pool.h"

// Owners and checks for the CUDA runtime API.
namespace hotrow::gpu {

// Throws OutOfMemory or DeviceError unless `status` is success.
void check(cudaError_t status, const char* action);
// For destructors.
void warn_on_failure(cudaError_t status, const char* action) noexcept;

// Makes a device current, and then restores the caller's.
class DeviceGuard {
 public:
  explicit DeviceGuard(int ordinal);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int ordinal_;
  int previous_ = 0;
};

// Names a stretch of the host's timeline, and the kernels it launches, for profilers (NVTX).
class Phase {
 public:
  explicit Phase(const char* name);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();
};

struct Destroy {
  void operator()(cudaStream_t stream) const noexcept;
  void operator()(cudaEvent_t event) const noexcept;
};
using OwnedStream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Destroy>;
using OwnedEvent = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Destroy>;

OwnedStream make_stream(int ordinal);
OwnedEvent make_event(int ordinal);

// Releasing either kind waits for the device, so queued work never loses its memory.
Buffer allocate_device(int ordinal, std::size_t bytes);
Buffer allocate_pinned(int ordinal, std::size_t bytes);

BufferPool device_pool(int ordinal);

// A view of a stream. Its device must be current while work is queued.
struct Queue {
  int ordinal = 0;
  cudaStream_t stream = nullptr;

  void copy(void* to, const void* from, std::size_t bytes) const;
  void fill(void* to, unsigned char byte, std::size_t bytes) const;
  void synchronize() const;

  // Whether work is going into a CUDA graph. Nothing may wait then, and trying throws
  // InvalidArgument.
  bool is_capturing() const;
  void require_not_capturing() const;
};

// Device memory that grows to the largest request and then stops allocating.
class Scratch {
 public:
  // Growing discards the contents.
  template <class T>
  T* reserve(const Queue& queue, std::size_t count) {
    if (count * sizeof(T) > buffer_.size()) grow(queue, count * sizeof(T));
    in_graph_ = in_graph_ || queue.is_capturing();
    return buffer_.as<T>();
  }

 private:
  void grow(const Queue& queue, std::size_t bytes);

  Buffer buffer_;
  // A graph has the address, and may be replayed at any time, so the buffer must outlive growth.
  bool in_graph_ = false;
  std::vector<Buffer> outgrown_;
};

}  // namespace hotrow::gpu
