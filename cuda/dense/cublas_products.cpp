// cuBLAS is column-major, so it is asked for the transpose: result' = right' * left'. Its A is our
// right factor, and its B our left.

#include "cuda/dense/cublas_products.h"

#include <string>

#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// NVIDIA recommends this much for Hopper, and less for earlier GPUs.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;
// Batches of ever new sizes would otherwise fill the host's memory with choices of kernels.
constexpr std::size_t kMostAlgorithms = 4096;
constexpr float kOne = 1;

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(std::string("cuBLAS could not ") + action + ": " +
                    cublasGetStatusString(status));
}

cublasComputeType_t compute_type_for(Math math) {
  if (math == Math::kFloat32) return CUBLAS_COMPUTE_32F;
  return math == Math::kBFloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F_FAST_TF32;
}

cublasOperation_t operation_on(const Product::Operand& operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// Returns the largest power of two, up to 256, that divides the address.
std::uint32_t alignment_of(const float* data) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data) | 256;
  return static_cast<std::uint32_t>(address & -address);
}

cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check_cublas(
      cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, matrix.columns, matrix.rows, matrix.stride),
      "describe a matrix");
  return layout;
}

cublasLtMatmulDescOpaque_t description_of(const Product& product,
                                          cublasComputeType_t compute_type) {
  cublasLtMatmulDescOpaque_t description{};
  check_cublas(cublasLtMatmulDescInit(&description, compute_type, CUDA_R_32F),
               "describe a product");
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&description, attribute,
                                                static_cast<const void*>(&value), sizeof value),
                 "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation_on(product.right));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation_on(product.left));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE,
      product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  return description;
}

// cuBLASLt otherwise takes every matrix to be aligned to 256 bytes, and to have no workspace.
cublasLtMatmulPreferenceOpaque_t preference_for(const Product& product) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_cublas(cublasLtMatmulPreferenceInit(&preference), "choose a kernel");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
                 "choose a kernel");
  };
  const std::uint32_t of_result =
      std::min(alignment_of(product.result.data), alignment_of(product.bias));
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kWorkspaceBytes});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right.matrix.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left.matrix.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_result);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_result);
  return preference;
}

}  // namespace

void CublasProducts::Destroy::operator()(cublasHandle_t handle) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  if (cublasDestroy(handle) != CUBLAS_STATUS_SUCCESS)
    warn_on_failure(cudaErrorUnknown, "destroy a cuBLAS handle");
}

void CublasProducts::Destroy::operator()(cublasLtHandle_t handle) const noexcept {
  const DeviceGuard guard(ordinal, std::nothrow);
  if (cublasLtDestroy(handle) != CUBLAS_STATUS_SUCCESS)
    warn_on_failure(cudaErrorUnknown, "destroy a cuBLASLt handle");
}

CublasProducts::CublasProducts(const Device& device, Math math)
    : stream_(static_cast<cudaStream_t>(device.stream().handle)),
      compute_type_(compute_type_for(math)),
      workspace_(device.allocate(kWorkspaceBytes)),
      handle_(nullptr, Destroy{device.ordinal()}),
      light_handle_(nullptr, Destroy{device.ordinal()}) {
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "start");
  handle_.reset(handle);
  cublasLtHandle_t light_handle = nullptr;
  check_cublas(cublasLtCreate(&light_handle), "start");
  light_handle_.reset(light_handle);
  // Taking a stream resets the workspace, so that comes second.
  check_cublas(cublasSetStream(handle, stream_), "take a stream");
  check_cublas(cublasSetWorkspace(handle, workspace_.data(), workspace_.size()),
               "take a workspace");
}

void CublasProducts::multiply(const Product& product, const ProductBatch& batch) {
  const Matrix& left = product.left.matrix;
  const Matrix& right = product.right.matrix;
  const Matrix& result = product.result;
  const auto size = [](std::uint32_t value) { return static_cast<int>(value); };
  const float keep = product.accumulate ? 1 : 0;
  check_cublas(
      cublasGemmStridedBatchedEx(
          handle_.get(), operation_on(product.right), operation_on(product.left),
          size(result.columns), size(result.rows), size(product.depth()), &kOne, right.data,
          CUDA_R_32F, size(right.stride), batch.right_stride, left.data, CUDA_R_32F,
          size(left.stride), batch.left_stride, &keep, result.data, CUDA_R_32F, size(result.stride),
          batch.result_stride, size(batch.count), compute_type_, CUBLAS_GEMM_DEFAULT),
      "multiply matrices");
}

bool CublasProducts::multiply_with_bias(const Product& product) {
  const auto& [left, right, result, accumulate, bias, relu] = product;
  // A product with a vector gains nothing from tensor cores, which these kernels are for.
  if (result.rows == 1 || result.columns == 1 || product.depth() == 1) return false;
  cublasLtMatmulDescOpaque_t description = description_of(product, compute_type_);
  cublasLtMatrixLayoutOpaque_t a = layout_of(right.matrix);
  cublasLtMatrixLayoutOpaque_t b = layout_of(left.matrix);
  cublasLtMatrixLayoutOpaque_t c = layout_of(result);

  if (algorithms_.size() == kMostAlgorithms) algorithms_.clear();
  const auto [known, is_new] = algorithms_.try_emplace(
      Problem{result.rows, result.columns, product.depth(), left.matrix.stride, right.matrix.stride,
              result.stride, left.transposed ? 1U : 0U, right.transposed ? 1U : 0U, relu ? 1U : 0U,
              alignment_of(left.matrix.data), alignment_of(right.matrix.data),
              alignment_of(result.data), alignment_of(bias)});
  std::optional<cublasLtMatmulAlgo_t>& algorithm = known->second;
  if (is_new) {
    cublasLtMatmulPreferenceOpaque_t preference = preference_for(product);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        light_handle_.get(), &description, &a, &b, &c, &c, &preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "choose a kernel");
    if (status == CUBLAS_STATUS_SUCCESS && found != 0) algorithm = best.algo;
  }
  if (!algorithm) return false;

  const float keep = accumulate ? 1 : 0;
  const cublasStatus_t status = cublasLtMatmul(
      light_handle_.get(), &description, &kOne, right.matrix.data, &a, left.matrix.data, &b, &keep,
      result.data, &c, result.data, &c, &*algorithm, workspace_.data(), workspace_.size(), stream_);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
    algorithm.reset();
    return false;
  }
  check_cublas(status, "multiply matrices");
  return true;
}

}  // namespace hotrow::gpu
