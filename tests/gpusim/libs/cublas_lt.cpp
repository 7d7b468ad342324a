// A stand-in for libcublasLt.so.13: products of column-major floats, with a bias and a ReLU. Its
// descriptors are those that the caller allocates.
//
// The heuristic gives an algorithm that needs all the alignment and workspace that the preference
// allows, so a caller that promises too much is refused by cublasLtMatmul, as it may be on a GPU.

#include <cublasLt.h>

#include <bit>
#include <new>

#include "cublas/gemm.h"

using namespace gpusim::cublas;

namespace {

struct Layout {
  int rows, columns, leading;
};

struct Description {
  cublasComputeType_t compute;
  cublasOperation_t on_a = CUBLAS_OP_N;
  cublasOperation_t on_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

// This is both a preference and an algorithm. The alignments are those of A, B, C and D.
struct Needs {
  std::uint64_t workspace = 0;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

template <class T, class Opaque>
T& as(Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *std::launder(reinterpret_cast<T*>(&deref(opaque)));
}

template <class T>
void set(T& attribute, const void* value, size_t bytes) {
  require(value != nullptr && bytes == sizeof attribute, "an attribute has the wrong size");
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

void require_simulated(bool condition) {
  require(condition, "this type or attribute is not simulated", CUBLAS_STATUS_NOT_SUPPORTED);
}

cublasHandle_t plain(cublasLtHandle_t handle) { return reinterpret_cast<cublasHandle_t>(handle); }

// The layout is that of the stored matrix, which `operation` may transpose.
Operand operand(const char* name, const void* data, cublasLtMatrixLayout_t layout,
                cublasOperation_t operation = CUBLAS_OP_N) {
  const auto [rows, columns, leading] = as<Layout>(layout);
  const Operand stored = matrix(name, data, CUBLAS_OP_N, rows, columns, leading);
  return operation == CUBLAS_OP_N ? stored : stored.transposed();
}

void apply_epilogue(const Description& description, const Operand& bias, Dense& values) {
  if ((description.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    const Dense terms = bias.load();
    for (size_t i = 0; i < values.size(); ++i) values[i] += terms[i % terms.size()];
  }
  if ((description.epilogue & CUBLASLT_EPILOGUE_RELU) == 0) return;
  for (float& value : values) value = std::max(value, 0.F);
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return guarded(__func__, [&] {
    deref(handle) = reinterpret_cast<cublasLtHandle_t>(handles().add({current_device()}));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return guarded(__func__, [&] {
    handles().at(plain(handle));
    handles().remove(plain(handle));
    check_cuda(cudaDeviceSynchronize());
  });
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
  return guarded(__func__, [&] {
    require_simulated(type == CUDA_R_32F);
    as<Layout>(layout) = {static_cast<int>(rows), static_cast<int>(columns),
                          static_cast<int>(leading)};
  });
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t description, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  return guarded(__func__, [&] {
    require_simulated(scale == CUDA_R_32F);
    as<Description>(description) = {compute};
  });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return guarded(__func__, [&] {
    auto& own = as<Description>(description);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set(own.on_a, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set(own.on_b, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set(own.bias, value, bytes);
    require_simulated(attribute == CUBLASLT_MATMUL_DESC_EPILOGUE);
    set(own.epilogue, value, bytes);
    require_simulated(own.epilogue <= CUBLASLT_EPILOGUE_RELU_BIAS);
  });
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t /*size*/) {
  return guarded(__func__, [&] { as<Needs>(preference) = {}; });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return guarded(__func__, [&] {
    auto& own = as<Needs>(preference);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return set(own.workspace, value, bytes);
    require_simulated(attribute >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
                      attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    std::uint32_t& alignment =
        own.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES];
    set(alignment, value, bytes);
    require(std::has_single_bit(alignment), "an alignment is not a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t /*description*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  return guarded(__func__, [&] {
    handles().at(plain(handle));
    require(wanted > 0, "no algorithm was asked for");
    deref(results) = {.workspaceSize = as<Needs>(preference).workspace};
    as<Needs>(&results->algo) = as<Needs>(preference);
    deref(found) = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t compute,
                              const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const char* const name = __func__;
  return guarded(name, [&] {
    Context& context = handles().at(plain(handle));
    context = {.device = context.device,
               .stream = stream,
               .workspace = workspace,
               .workspace_bytes = workspace_bytes};
    require_own_device(context);
    const Call call{name, context};
    const Description description = as<Description>(compute);
    const Needs needs = algorithm == nullptr ? Needs{} : as<const Needs>(algorithm);
    const std::array<const void*, 4> matrices{a_data, b_data, c_data, d_data};
    for (size_t i = 0; i < matrices.size(); ++i) {
      require(reinterpret_cast<std::uintptr_t>(matrices[i]) % needs.alignments[i] == 0,
              "a matrix is less aligned than the algorithm needs", CUBLAS_STATUS_EXECUTION_FAILED);
    }
    require(workspace_bytes >= needs.workspace &&
                reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0,
            "the workspace is too small, or misaligned");
    const Operand a = operand("A", a_data, a_layout, description.on_a);
    const Operand b = operand("B", b_data, b_layout, description.on_b);
    const Operand c = operand("C", c_data, c_layout);
    const Operand d = operand("D", d_data, d_layout);
    require(a.cols == b.rows && a.rows == d.rows && b.cols == d.cols && c.rows == d.rows &&
                c.cols == d.cols,
            "the shapes of the matrices do not fit");
    const Precision precision =
        precision_of(description.compute, CUBLAS_DEFAULT_MATH, CUDA_R_32F, CUDA_R_32F);
    const Operand bias = column(description.bias, static_cast<int>(d.rows), 1);
    call.enqueue([=, alpha = call.scalar(alpha), beta = call.scalar(beta)] {
      Dense values(d.size());
      add_scaled(values, alpha.get(), [&] { return product(a, b, precision); });
      add_scaled(values, beta.get(), [&] { return c.load(); });
      apply_epilogue(description, bias, values);
      d.store(values);
    });
  });
}
