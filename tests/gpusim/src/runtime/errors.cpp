// The entry point wrapper and the error API.
#include "runtime/api.h"
#include "runtime/contexts.h"

namespace gpusim {
namespace {

struct ApiError {
  cudaError_t code;
};

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void fail(cudaError_t code, const std::string& message) {
  if (!message.empty()) report(message + " (" + cudaGetErrorName(code) + ")");
  throw ApiError{code};
}

cudaError_t query(const std::function<void()>& body) {
  const Lock lock;
  try {
    if (this_thread().in_host_function)
      fail(cudaErrorNotPermitted, "CUDA call from inside a host function");
    require(config().devices > 0, cudaErrorNoDevice);
    body();
    engine().note_call();
    return cudaSuccess;
  } catch (const ApiError& error) {
    return this_thread().last_error = error.code;
  }
}

cudaError_t api(const std::function<void()>& body, const char* call) {
  return query([&] {
    require(!engine().sticky_error, engine().sticky_error);
    bind_context(this_thread().device, call);
    body();
    require(!engine().sticky_error, engine().sticky_error);
  });
}

}  // namespace gpusim

using namespace gpusim;

cudaError_t cudaPeekAtLastError() {
  const Lock lock;
  return engine().sticky_error != cudaSuccess ? engine().sticky_error : this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  this_thread().last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
#include "error_names.inc"  // the cases, generated from driver_types.h
    default:
      return "unrecognized error code";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorDevicesUnavailable:
      return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorIllegalAddress:
      return "an illegal memory access was encountered";
    case cudaErrorLaunchOutOfResources:
      return "too many resources requested for launch";
    case cudaErrorAssert:
      return "device-side assert triggered";
    case cudaErrorIllegalInstruction:
      return "an illegal instruction was encountered";
    case cudaErrorMisalignedAddress:
      return "misaligned address";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure";
    case cudaErrorNotSupported:
      return "operation not supported";
    default:
      return cudaGetErrorName(error);
  }
}
