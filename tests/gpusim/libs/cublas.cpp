// A stand-in for libcublas.so.13: the single-precision and mixed-precision routines an MLP needs.
//
// Each call checks its arguments and enqueues one operation, which copies its operands into dense
// arrays, computes, and copies the result back. Every error is also printed. Routines that are not
// defined here fail in the dynamic loader with "undefined symbol".
//
// Where the real library's behaviour is undefined (a handle used on another device, an output that
// is also an input, batches writing one matrix) this one returns an error. Sums are not taken in
// the naive order, so that a test which expects bit equality with a plain loop fails here as on a
// GPU.

#include <cublas_v2.h>

#include <cmath>
#include <cstdint>

#include "cublas/gemm.h"
#include "device_scope.h"

using namespace gpusim::cublas;

// ---- Handles and settings. The header gives these C linkage and their _v2 names. ----

const char* cublasGetStatusName(cublasStatus_t status) { return text_of(status).name; }
const char* cublasGetStatusString(cublasStatus_t status) { return text_of(status).description; }
size_t cublasGetCudartVersion() { return CUDART_VERSION; }

cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
  return guarded(__func__, [&] { deref(version) = CUBLAS_VERSION; });
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  return guarded(__func__, [&] {
    require(type == MAJOR_VERSION || type == MINOR_VERSION || type == PATCH_LEVEL,
            "unknown property");
    deref(value) = CUBLAS_VER_PATCH;
    if (type == MAJOR_VERSION) *value = CUBLAS_VER_MAJOR;
    if (type == MINOR_VERSION) *value = CUBLAS_VER_MINOR;
  });
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return guarded(__func__, [&] {
    require(handle, "null pointer");
    Context context;
    require(cudaGetDevice(&context.device) == cudaSuccess, "no device",
            CUBLAS_STATUS_NOT_INITIALIZED);
    require(cudaSetDevice(context.device) == cudaSuccess, "no context",
            CUBLAS_STATUS_NOT_INITIALIZED);
    *handle = handles().add(context);
  });
}

// Like the real one, waits for everything on the handle's device.
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return guarded(__func__, [&] {
    check_cuda(cudaSetDevice(current_device()));  // It may make a context on this device too.
    const gpusim::DeviceScope scope(handles().at(handle).device);
    handles().remove(handle);
    check_cuda(scope.status());
    check_cuda(cudaDeviceSynchronize());
  });
}

// Also returns to the default workspace, as documented.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return guarded(__func__, [&] {
    Context& context = handles().at(handle);
    context.stream = stream;
    context.workspace_bytes = 0;
  });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return guarded(__func__, [&] { deref(stream) = handles().at(handle).stream; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return guarded(__func__, [&] {
    Context& context = handles().at(handle);
    require(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0,
            "the workspace is not aligned to 256 bytes");
    context.workspace = workspace;
    context.workspace_bytes = workspace ? bytes : 0;
  });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return guarded(__func__, [&] {
    require(mode == CUBLAS_POINTER_MODE_HOST || mode == CUBLAS_POINTER_MODE_DEVICE,
            "unknown pointer mode");
    handles().at(handle).pointer_mode = mode;
  });
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).pointer_mode; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return guarded(__func__, [&] {
    require(without_flags(mode) >= 0 && without_flags(mode) <= CUBLAS_FP32_EMULATED_BF16X9_MATH,
            "unknown math mode");
    handles().at(handle).math_mode = mode;
  });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).math_mode; });
}

cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode) {
  return guarded(__func__, [&] {
    require(mode == CUBLAS_ATOMICS_NOT_ALLOWED || mode == CUBLAS_ATOMICS_ALLOWED,
            "unknown atomics mode");
    handles().at(handle).atomics_mode = mode;
  });
}

cublasStatus_t cublasGetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t* mode) {
  return guarded(__func__, [&] { deref(mode) = handles().at(handle).atomics_mode; });
}

// ---- Level 1 ----

cublasStatus_t cublasSaxpy(cublasHandle_t handle, int n, const float* alpha, const float* x,
                           int incx, float* y, int incy) {
  return routine(__func__, handle, [&](Call call) {
    if (n <= 0) return;
    require(incy != 0 || n == 1, "incy is zero");
    call.enqueue([alpha = call.scalar(alpha), x = column(x, n, incx), y = column(y, n, incy)] {
      combine(alpha.get(), x, 1, y, y);
    });
  });
}

// Multiplies even by zero, so it cannot be used to clear uninitialised memory.
cublasStatus_t cublasSscal(cublasHandle_t handle, int n, const float* alpha, float* x, int incx) {
  return routine(__func__, handle, [&](Call call) {
    if (n <= 0 || incx <= 0) return;
    call.enqueue([alpha = call.scalar(alpha), x = column(x, n, incx)] {
      Dense values = x.load();
      const float factor = alpha.get();
      for (float& value : values) value *= factor;
      x.store(values);
    });
  });
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float* x, int incx, const float* y,
                          int incy, float* result) {
  return routine(__func__, handle, [&](Call call) {
    call.deliver(result, [x = column(x, n, incx), y = column(y, n, incy)] {
      return dot(x.load(), y.load());
    });
  });
}

cublasStatus_t cublasSnrm2(cublasHandle_t handle, int n, const float* x, int incx, float* result) {
  return routine(__func__, handle, [&](Call call) {
    call.deliver(result, [x = column(x, incx > 0 ? n : 0, incx)] {
      Dense values = x.load();
      return std::sqrt(dot(values, values));
    });
  });
}

// ---- Level 2 ----

cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t trans, int m, int n,
                           const float* alpha, const float* a_data, int lda, const float* x,
                           int incx, const float* beta, float* y, int incy) {
  return routine(__func__, handle, [&](Call call) {
    // Unlike in GEMM, m and n describe A as it is stored.
    const int rows = trans == CUBLAS_OP_N ? m : n;
    const int cols = trans == CUBLAS_OP_N ? n : m;
    Operand a = matrix("A", a_data, trans, rows, cols, lda);
    require(incx != 0 && incy != 0, "an increment is zero");
    if (a.size() == 0) return;
    require(y != x && y != a_data, "y is null or also an input");
    call.enqueue([a, alpha = call.scalar(alpha), beta = call.scalar(beta),
                  x = column(x, cols, incx),
                  y = column(y, rows, incy)] { multiply(alpha.get(), a, x, beta.get(), y); });
  });
}

cublasStatus_t cublasSger(cublasHandle_t handle, int m, int n, const float* alpha, const float* x,
                          int incx, const float* y, int incy, float* a_data, int lda) {
  return routine(__func__, handle, [&](Call call) {
    Operand a = matrix("A", a_data, CUBLAS_OP_N, m, n, lda);
    require(incx != 0 && incy != 0, "an increment is zero");
    if (a.size() == 0) return;
    call.enqueue([a, alpha = call.scalar(alpha), x = column(x, m, incx), y = column(y, n, incy)] {
      multiply(alpha.get(), x, y.transposed(), 1, a);
    });
  });
}

// ---- Level 3 ----

cublasStatus_t cublasSgeam(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, const float* alpha,
                           const float* a_data, int lda, const float* beta, const float* b_data,
                           int ldb, float* c_data, int ldc) {
  return routine(__func__, handle, [&](Call call) {
    Operand a = matrix("A", a_data, transa, m, n, lda);
    Operand b = matrix("B", b_data, transb, m, n, ldb);
    Operand c = matrix("C", c_data, CUBLAS_OP_N, m, n, ldc);
    if (c.size() == 0) return;
    require(c_data != a_data || (transa == CUBLAS_OP_N && lda == ldc),
            "in place, A must be untransposed and lda equal ldc");
    require(c_data != b_data || (transb == CUBLAS_OP_N && ldb == ldc),
            "in place, B must be untransposed and ldb equal ldc");
    call.enqueue([a, b, c, alpha = call.scalar(alpha), beta = call.scalar(beta)] {
      combine(alpha.get(), a, beta.get(), b, c);
    });
  });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {a, CUDA_R_32F, lda}, {b, CUDA_R_32F, ldb}, beta,
         {c, CUDA_R_32F, ldc});
  });
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int count) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {a, CUDA_R_32F, lda, stride_a},
         {b, CUDA_R_32F, ldb, stride_b}, beta, {c, CUDA_R_32F, ldc, stride_c}, count);
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType atype, int lda, const void* b,
                            cudaDataType btype, int ldb, const void* beta, void* c,
                            cudaDataType ctype, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algo) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {a, atype, lda}, {b, btype, ldb}, beta,
         {c, ctype, ldc}, 1, compute, algo);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType atype,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType btype, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType ctype, int ldc,
                                          long long stride_c, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  return routine(__func__, handle, [&](Call call) {
    gemm(call, transa, transb, m, n, k, alpha, {a, atype, lda, stride_a}, {b, btype, ldb, stride_b},
         beta, {c, ctype, ldc, stride_c}, count, compute, algo);
  });
}
