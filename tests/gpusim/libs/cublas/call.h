// Runs a routine on the stream of its handle.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "cublas/arithmetic.h"
#include "extension.h"

namespace gpusim::cublas {

// One call of a computing routine.
struct Call {
  const char* name;
  const Context& context;

  Scalar scalar(const void* pointer, cudaDataType type = CUDA_R_32F) const {
    return {context, pointer, type};
  }

  void enqueue(std::function<void()> work) const {
    using Work = std::function<void()>;
    auto run = [work = std::move(work), workspace = context.workspace,
                bytes = context.workspace_bytes] {
      // The workspace must still be allocated, and its contents do not survive.
      if (bytes)
        std::memset(gpusim_map(workspace, bytes, true), 0xff, std::min<size_t>(bytes, 4096));
      work();
    };
    auto step = [](void* arg) {
      (*static_cast<Work*>(arg))();
      return true;
    };
    const cudaError_t earlier = cudaPeekAtLastError();
    gpusim_enqueue(
        context.stream, name, step, [](void* arg) { delete static_cast<Work*>(arg); },
        new Work(run));
    if (cudaError_t error = cudaPeekAtLastError(); error != earlier) check_cuda(error);
  }

  // For routines that return a number. In host pointer mode they wait for it.
  void deliver(float* result, const std::function<float()>& compute) const {
    require(result != nullptr, "result is null");
    if (context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE)
      return enqueue([compute, out = column(result, 1, 1)] { out.store({compute()}); });
    auto value = std::make_shared<float>();
    enqueue([compute, value] { *value = compute(); });
    check_cuda(cudaStreamSynchronize(context.stream));
    *result = *value;
  }
};

inline void require_own_device(const Context& context) {
  require(context.device == current_device(),
          "the handle was created on another device than the current one",
          CUBLAS_STATUS_EXECUTION_FAILED);
  int stream_device = 0;
  check_cuda(cudaStreamGetDevice(context.stream, &stream_device));
  require(stream_device == context.device, "the stream is on another device",
          CUBLAS_STATUS_EXECUTION_FAILED);
}

template <class Body>
cublasStatus_t routine(const char* name, cublasHandle_t handle, Body body) {
  return guarded(name, [&] {
    const Context& context = handles().at(handle);
    require_own_device(context);
    body(Call{name, context});
  });
}

}  // namespace gpusim::cublas
