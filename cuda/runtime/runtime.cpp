#include "cuda/runtime/runtime.h"

#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include "cuda/runtime/driver.h"
#include "host/base/log.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// Clears CUDA's record of the error, so that the next launch is not blamed for it.
std::string take_error(cudaError_t status, const std::string& action) {
  static_cast<void>(cudaGetLastError());
  return fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

void check_selection(cudaError_t status, int ordinal) {
  if (status != cudaSuccess) check(status, fmt::format("select cuda:{}", ordinal).c_str());
}

bool is_finished(cudaError_t status) {
  if (status != cudaErrorNotReady) check(status, "finish queued work");
  return status == cudaSuccess;
}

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

bool has_context(int ordinal) noexcept {
  static auto* const get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  static auto* const get_state =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  CUdevice device = 0;
  unsigned flags = 0;
  int is_active = 0;
  return get_device == nullptr || get_state == nullptr ||
         get_device(&device, ordinal) != CUDA_SUCCESS ||
         get_state(device, &flags, &is_active) != CUDA_SUCCESS || is_active != 0;
}

DeviceGuard::DeviceGuard(int ordinal) { check_selection(enter(ordinal), ordinal); }

DeviceGuard::DeviceGuard(int ordinal, std::nothrow_t /*unused*/) noexcept {
  warn_on_failure(enter(ordinal), "select a device");
}

cudaError_t DeviceGuard::enter(int ordinal) noexcept {
  int current = 0;
  if (const cudaError_t status = cudaGetDevice(&current); status != cudaSuccess) return status;
  if (current != ordinal) {
    if (const cudaError_t status = cudaSetDevice(ordinal); status != cudaSuccess) return status;
    previous_device_ = current;
  }
  static_cast<void>(cudaGetLastError());
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t status = cudaThreadExchangeStreamCaptureMode(&mode);
  if (status == cudaSuccess && mode != cudaStreamCaptureModeRelaxed) previous_mode_ = mode;
  return status;
}

DeviceGuard::~DeviceGuard() {
  if (previous_mode_) {
    warn_on_failure(cudaThreadExchangeStreamCaptureMode(&*previous_mode_),
                    "restore the capture mode");
  }
  if (previous_device_ && has_context(*previous_device_))
    warn_on_failure(cudaSetDevice(*previous_device_), "restore the current device");
}

void bind_thread(int ordinal) {
  check_selection(cudaSetDevice(ordinal), ordinal);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "set the capture mode");
}

Phase::Phase(const char* name) { nvtxRangePushA(name); }
Phase::~Phase() { nvtxRangePop(); }

void Destroy::operator()(cudaStream_t stream) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  warn_on_failure(cudaStreamDestroy(stream), "destroy a stream");
}

void Destroy::operator()(cudaEvent_t event) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  warn_on_failure(cudaEventDestroy(event), "destroy an event");
}

void Destroy::operator()(cudaGraph_t graph) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  warn_on_failure(cudaGraphDestroy(graph), "destroy a graph");
}

void Destroy::operator()(cudaGraphExec_t graph) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  warn_on_failure(cudaGraphExecDestroy(graph), "destroy a graph");
}

void Destroy::operator()(cudaMemPool_t pool) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  warn_on_failure(cudaMemPoolDestroy(pool), "destroy a memory pool");
}

OwnedStream make_stream(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, Destroy{ordinal}};
}

OwnedEvent make_event(int ordinal) {
  const DeviceGuard guard(ordinal);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return {event, Destroy{ordinal}};
}

bool has_finished(cudaStream_t stream) { return is_finished(cudaStreamQuery(stream)); }
bool has_finished(cudaEvent_t event) { return is_finished(cudaEventQuery(event)); }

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

unsigned long long Queue::capture_id() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id), "ask whether a stream is captured");
  return status == cudaStreamCaptureStatusActive ? id : 0;
}

void Queue::require_not_capturing() const {
  if (!is_capturing()) return;
  throw InvalidArgument(
      "this call waits for the device, so it cannot be made while a CUDA graph is being captured");
}

}  // namespace hotrow::gpu
