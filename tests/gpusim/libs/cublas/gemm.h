// What the GEMM routines share, and the text of each status.
#pragma once

#include <array>
#include <cstdlib>
#include <cstring>

#include "cublas/call.h"

namespace gpusim::cublas {

inline int without_flags(cublasMath_t mode) {
  return mode &
         ~(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH);
}

inline Rounding tf32_unless_overridden() {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  return setting != nullptr && (std::strcmp(setting, "0") == 0) ? Rounding::kNone : Rounding::kTf32;
}

// Accepts the documented type combinations. Whenever precision may be dropped, it is.
inline Precision precision_of(cublasComputeType_t compute, cublasMath_t math, cudaDataType in,
                              cudaDataType out) {
  const bool single = in == CUDA_R_32F && out == CUDA_R_32F;
  const bool mixed = (in == CUDA_R_16F || in == CUDA_R_16BF) && (out == in || out == CUDA_R_32F);
  auto when = [](bool supported, Precision precision) {
    require(supported, "this combination of types is invalid or not simulated",
            CUBLAS_STATUS_NOT_SUPPORTED);
    return precision;
  };
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      return when(in == CUDA_R_16F && out == CUDA_R_16F, {Rounding::kNone, Rounding::kHalf});
    case CUBLAS_COMPUTE_32F:
      if (single && without_flags(math) == CUBLAS_TF32_TENSOR_OP_MATH)
        return {tf32_unless_overridden()};
      if (single && without_flags(math) == CUBLAS_TENSOR_OP_MATH) return {Rounding::kHalf};
      [[fallthrough]];
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return when(single || mixed, {});
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return when(single, {tf32_unless_overridden()});
    case CUBLAS_COMPUTE_32F_FAST_16F:
      return when(single, {Rounding::kHalf});
    case CUBLAS_COMPUTE_32F_FAST_16BF:
      return when(single, {Rounding::kBfloat});
    default:
      return when(false, {});
  }
}

struct Batch {
  const void* data;
  cudaDataType type;
  int ld;
  long long stride = 0;
};

inline void gemm(const Call& call, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                 int k, const void* alpha, Batch as, Batch bs, const void* beta, Batch cs,
                 int count = 1, cublasComputeType_t compute = CUBLAS_COMPUTE_32F,
                 cublasGemmAlgo_t algo = CUBLAS_GEMM_DEFAULT) {
  require(as.type == bs.type, "A and B have different types", CUBLAS_STATUS_NOT_SUPPORTED);
  require((algo >= CUBLAS_GEMM_DEFAULT && algo <= CUBLAS_GEMM_ALGO23) ||
              algo == CUBLAS_GEMM_AUTOTUNE ||
              (algo >= CUBLAS_GEMM_DEFAULT_TENSOR_OP && algo <= CUBLAS_GEMM_ALGO15_TENSOR_OP),
          "unknown cublasGemmAlgo_t");
  Precision precision = precision_of(compute, call.context.math_mode, as.type, cs.type);
  Operand a = matrix("A", as.data, op_a, m, k, as.ld, as.type);
  Operand b = matrix("B", bs.data, op_b, k, n, bs.ld, bs.type);
  Operand c = matrix("C", cs.data, CUBLAS_OP_N, m, n, cs.ld, cs.type);
  require(count >= 0, "negative batch count");
  if (c.size() == 0 || count == 0) return;
  require(c.data != nullptr, "C is null");
  require(k == 0 || (c.data != a.data && c.data != b.data), "C is also an input");
  require(count == 1 || cs.stride != 0, "every batch writes the same C");
  cudaDataType scale = precision.sums == Rounding::kHalf ? CUDA_R_16F : CUDA_R_32F;
  call.enqueue([=, alpha = call.scalar(alpha, scale), beta = call.scalar(beta, scale)] {
    for (int i = 0; i < count; ++i)
      multiply(alpha.get(), a.advanced(i * as.stride), b.advanced(i * bs.stride), beta.get(),
               c.advanced(i * cs.stride), precision);
  });
}

struct StatusText {
  cublasStatus_t status;
  const char* name;
  const char* description;
};

inline StatusText text_of(cublasStatus_t status) {
#define STATUS(name, description)                             \
  {                                                           \
    CUBLAS_STATUS_##name, "CUBLAS_STATUS_" #name, description \
  }
  static constexpr auto kTexts = std::to_array<StatusText>({
      STATUS(SUCCESS, "success"),
      STATUS(NOT_INITIALIZED, "the library was not initialized"),
      STATUS(ALLOC_FAILED, "the resource allocation failed"),
      STATUS(INVALID_VALUE, "an unsupported value or parameter was passed to the function"),
      STATUS(ARCH_MISMATCH,
             "the function requires an architectural feature absent from the device"),
      STATUS(MAPPING_ERROR, "an access to GPU memory space failed"),
      STATUS(EXECUTION_FAILED, "the function failed to launch on the GPU"),
      STATUS(INTERNAL_ERROR, "an internal operation failed"),
      STATUS(NOT_SUPPORTED, "the requested functionality is not supported"),
      STATUS(LICENSE_ERROR, "the license check failed"),
  });
#undef STATUS
  for (const StatusText& text : kTexts)
    if (text.status == status) return text;
  return {status, "unrecognized status", "unrecognized status"};
}

}  // namespace gpusim::cublas
