// What all of the cuBLAS stand-in uses: its errors and its handles.
#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <mutex>
#include <string>

namespace gpusim::cublas {

struct Error {
  cublasStatus_t status;
  std::string message;
};

inline void require(bool condition, const char* message,
                    cublasStatus_t status = CUBLAS_STATUS_INVALID_VALUE) {
  if (!condition) throw Error{status, message};
}

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw Error{CUBLAS_STATUS_EXECUTION_FAILED, cudaGetErrorString(error)};
}

template <class T>
T& deref(T* pointer) {
  require(pointer, "null pointer");
  return *pointer;
}

template <class Body>
cublasStatus_t guarded(const char* name, Body body) {
  try {
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Error& e) {
    std::fprintf(stderr, "gpusim: %s: %s (%s)\n", name, e.message.c_str(),
                 cublasGetStatusName(e.status));
    return e.status;
  }
}

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  return device;
}

struct Context {
  int device = 0;
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  cublasAtomicsMode_t atomics_mode = CUBLAS_ATOMICS_NOT_ALLOWED;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// Handles are serial numbers, so a destroyed one is never mistaken for a live one.
class Handles {
 public:
  cublasHandle_t add(const Context& context) {
    std::lock_guard lock(mutex_);
    auto* handle = reinterpret_cast<cublasHandle_t>(++serial_);
    live_[handle] = context;
    return handle;
  }
  Context& at(cublasHandle_t handle) {
    std::lock_guard lock(mutex_);
    auto it = live_.find(handle);
    require(it != live_.end(), "the handle is null or was destroyed",
            CUBLAS_STATUS_NOT_INITIALIZED);
    return it->second;
  }
  void remove(cublasHandle_t handle) {
    std::lock_guard lock(mutex_);
    live_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<cublasHandle_t, Context> live_;
  std::uintptr_t serial_ = 0;
};

inline Handles& handles() {
  static auto* instance = new Handles;  // outlives the application's static destructors
  return *instance;
}

}  // namespace gpusim::cublas
