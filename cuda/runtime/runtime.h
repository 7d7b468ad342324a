// These wrappers of the CUDA runtime API check its errors, own its handles and select its device.

#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>

namespace hotrow::gpu {

// Throws OutOfMemory or DeviceError unless `status` is success.
void check(cudaError_t status, const char* action);
// Logs a failure instead of throwing, for use in destructors.
void warn_on_failure(cudaError_t status, const char* action) noexcept;

// Returns whether the process has a context on that device, or true if the driver cannot tell. It
// makes no context there, though it may make one on the current device.
bool has_context(int ordinal) noexcept;

// Prepares the calling thread for hotrow's CUDA calls. Every one of them must be made under a
// guard, since even destroying an event makes a context on whichever device is current.
//
// - It makes a device current. Afterwards it restores the caller's only if the process has a
//   context there, because selecting a device makes one, and a new thread starts on device 0.
// - It relaxes the capture mode, so that these calls neither fail nor spoil a CUDA graph that this
//   thread or another is capturing.
// - It clears an error that other code has left behind, which a launch would report as its own.
class DeviceGuard {
 public:
  explicit DeviceGuard(int ordinal);
  // Logs a failure instead of throwing, for use in destructors.
  DeviceGuard(int ordinal, std::nothrow_t) noexcept;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  cudaError_t enter(int ordinal) noexcept;

  std::optional<int> previous_device_;
  std::optional<cudaStreamCaptureMode> previous_mode_;
};

// Has the effect of a DeviceGuard for the rest of the thread's life. This is for the threads that
// hotrow owns, on which other libraries call CUDA too.
void bind_thread(int ordinal);

// Names a stretch of the host's timeline, and the kernels it launches, for profilers (NVTX).
class Phase {
 public:
  explicit Phase(const char* name);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();
};

struct Destroy {
  int ordinal = 0;

  void operator()(cudaStream_t stream) const noexcept;
  void operator()(cudaEvent_t event) const noexcept;
  void operator()(cudaMemPool_t pool) const noexcept;
  void operator()(cudaGraph_t graph) const noexcept;
  void operator()(cudaGraphExec_t graph) const noexcept;
};
using OwnedStream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Destroy>;
using OwnedEvent = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Destroy>;

OwnedStream make_stream(int ordinal);
OwnedEvent make_event(int ordinal);

// These return whether the work on the stream, or before the event, has run. Neither waits.
bool has_finished(cudaStream_t stream);
bool has_finished(cudaEvent_t event);

class Allocator;

// A Queue is a view of a stream. Its device must be current while work is queued.
struct Queue {
  int ordinal = 0;
  cudaStream_t stream = nullptr;
  // Provides the memory that work on this stream uses. Null for a queue that needs none.
  const Allocator* allocator = nullptr;

  void copy(void* to, const void* from, std::size_t bytes) const;
  void fill(void* to, unsigned char byte, std::size_t bytes) const;
  void synchronize() const;

  // Nothing may wait while work is being captured into a CUDA graph. require_not_capturing() and
  // synchronize() then throw InvalidArgument.
  bool is_capturing() const;
  void require_not_capturing() const;
  // Returns a number that no other capture in the process has, or 0 if there is none.
  unsigned long long capture_id() const;
};

}  // namespace hotrow::gpu
