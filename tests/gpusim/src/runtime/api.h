// What every runtime entry point shares: locking, error handling and per-thread state.
#pragma once

#include <cuda_runtime_api.h>

#include <unordered_set>

#include "runtime/engine.h"

namespace gpusim {

struct ThreadState {
  int device = 0;
  bool has_context = false;  // whether the device's primary context is current
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool per_thread_default_stream = false;  // inside a _ptsz or _ptds entry point
  bool in_host_function = false;
};

ThreadState& this_thread();

// Ends the current API call with `code`. A message, if given, is printed.
[[noreturn]] void fail(cudaError_t code, const std::string& message = {});

inline void require(bool condition, cudaError_t code = cudaErrorInvalidValue) {
  if (!condition) fail(code);
}

inline void require_device(int device) {
  require(device >= 0 && device < config().devices, cudaErrorInvalidDevice);
}

template <class T>
T& out(T* pointer) {
  require(pointer);
  return *pointer;
}

// Runs the body of an entry point that needs a context, under the lock. It first makes the context
// of the thread's device if that is not active. A sticky error fails the call.
cudaError_t api(const std::function<void()>& body, const char* call = __builtin_FUNCTION());
// The same for an entry point that needs no context, and that a sticky error does not fail.
cudaError_t query(const std::function<void()>& body);

// The live objects of one handle type, so that stale handles are errors and not crashes.
template <class T>
class Handles {
 public:
  static T* create(T value) { return *live().insert(new T(std::move(value))).first; }
  static T& get(T* handle) {
    if (!live().contains(handle))
      fail(cudaErrorInvalidResourceHandle, handle ? "use of a destroyed or invalid handle" : "");
    return *handle;
  }
  static void destroy(T* handle) {
    live().erase(&get(handle));
    delete handle;
  }
  static std::unordered_set<T*>& live() {
    static auto* set = new std::unordered_set<T*>;
    return *set;
  }
};

}  // namespace gpusim
