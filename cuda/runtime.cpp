#include "cuda/runtime.h"

#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include "host/core/log.h"
#include "host/core/memory_budget.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// Clears CUDA's record of the error, so that the next launch is not blamed for it.
std::string take_error(cudaError_t status, const std::string& action) {
  static_cast<void>(cudaGetLastError());
  return fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

void check_allocation(cudaError_t status, int ordinal, std::size_t bytes, const char* kind) {
  if (status == cudaSuccess) return;
  check(status, fmt::format("allocate {} bytes of {} for cuda:{}", bytes, kind, ordinal).c_str());
}

// Runs a release function with the owning device current, without throwing.
void release(int ordinal, cudaError_t (*free)(void*), void* data) noexcept {
  int previous = ordinal;
  warn_on_failure(cudaGetDevice(&previous), "get the current device");
  warn_on_failure(cudaSetDevice(ordinal), "select a device");
  warn_on_failure(free(data), "free memory");
  if (previous != ordinal) warn_on_failure(cudaSetDevice(previous), "restore the current device");
}

// Lets this thread allocate during a capture, which by default would spoil the graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { check(cudaThreadExchangeStreamCaptureMode(&mode_), "set the capture mode"); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    warn_on_failure(cudaThreadExchangeStreamCaptureMode(&mode_), "restore the capture mode");
  }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(take_error(status, action));
  throw DeviceError(take_error(status, action));
}

void warn_on_failure(cudaError_t status, const char* action) noexcept {
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  log_warning(take_error(status, action));
}

DeviceGuard::DeviceGuard(int ordinal) : ordinal_(ordinal) {
  check(cudaGetDevice(&previous_), "get the current device");
  if (previous_ != ordinal) check(cudaSetDevice(ordinal), "select a device");
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != ordinal_)
    warn_on_failure(cudaSetDevice(previous_), "restore the current device");
}

Phase::Phase(const char* name) { nvtxRangePushA(name); }
Phase::~Phase() { nvtxRangePop(); }

void Destroy::operator()(cudaStream_t stream) const noexcept {
  warn_on_failure(cudaStreamDestroy(stream), "destroy a stream");
}

void Destroy::operator()(cudaEvent_t event) const noexcept {
  warn_on_failure(cudaEventDestroy(event), "destroy an event");
}

OwnedStream make_stream(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return OwnedEvent(event);
}

Buffer allocate_device(int ordinal, std::size_t bytes) {
  if (bytes == 0) return {};
  const DeviceGuard guard(ordinal);
  void* data = nullptr;
  check_allocation(cudaMalloc(&data, bytes), ordinal, bytes, "device memory");
  const auto free = [ordinal](std::byte* owned) { release(ordinal, cudaFree, owned); };
  return {{static_cast<std::byte*>(data), free}, bytes, true};
}

Buffer allocate_pinned(int ordinal, std::size_t bytes) {
  if (bytes == 0) return {};
  const DeviceGuard guard(ordinal);
  void* data = nullptr;
  check_allocation(cudaMallocHost(&data, bytes), ordinal, bytes, "pinned memory");
  const auto free = [ordinal](std::byte* owned) { release(ordinal, cudaFreeHost, owned); };
  return {{static_cast<std::byte*>(data), free}, bytes, false};
}

BufferPool device_pool(int ordinal) {
  return BufferPool([ordinal](std::size_t bytes) { return allocate_device(ordinal, bytes); });
}

void Queue::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes != 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy memory");
}

void Queue::fill(void* to, unsigned char byte, std::size_t bytes) const {
  if (bytes != 0) check(cudaMemsetAsync(to, byte, bytes, stream), "fill memory");
}

void Queue::synchronize() const {
  require_not_capturing();
  check(cudaStreamSynchronize(stream), "finish queued work");
}

bool Queue::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "ask whether a stream is being captured");
  return status != cudaStreamCaptureStatusNone;
}

void Queue::require_not_capturing() const {
  if (!is_capturing()) return;
  throw InvalidArgument(
      "this call waits for the device, so it cannot be made while a CUDA graph is being captured");
}

void Scratch::grow(const Queue& queue, std::size_t bytes) {
  if (std::exchange(in_graph_, false) || queue.is_capturing()) {
    outgrown_.push_back(buffer_);
  } else {
    queue.synchronize();
  }
  buffer_ = {};
  const RelaxedCapture relaxed;
  buffer_ = with_slack([&](double slack) {
    return allocate_device(queue.ordinal, bytes + share_of(bytes / 4, slack));
  });
}

}  // namespace hotrow::gpu
