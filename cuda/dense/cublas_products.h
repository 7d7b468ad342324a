// CublasProducts queues matrix products. Nothing that it does after it has been made allocates
// memory or waits, so a CUDA graph can capture it.

#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "cuda/runtime/runtime.h"
#include "host/backend/dense_ops.h"
#include "host/backend/device.h"

namespace hotrow::gpu {

// Repeats a product, with its matrices this many floats further on each time.
struct ProductBatch {
  std::uint32_t count = 1;
  std::uint32_t left_stride = 0;
  std::uint32_t right_stride = 0;
  std::uint32_t result_stride = 0;
};

// The device must be current while it is made or used.
class CublasProducts {
 public:
  CublasProducts(const Device& device, Math math);

  // Leaves out any bias.
  void multiply(const Product& product, const ProductBatch& batch = {});
  // Applies the bias and any ReLU in the same kernel. Returns false, and does nothing, if cuBLASLt
  // has no such kernel for the product.
  bool multiply_with_bias(const Product& product);

 private:
  struct Destroy {
    int ordinal = 0;

    void operator()(cublasHandle_t handle) const noexcept;
    void operator()(cublasLtHandle_t handle) const noexcept;
  };
  // These are all the facts about a product that the choice of its kernel depends on.
  using Problem = std::array<std::uint32_t, 13>;

  cudaStream_t stream_;
  cublasComputeType_t compute_type_;
  Buffer workspace_;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, Destroy> handle_;
  std::unique_ptr<std::remove_pointer_t<cublasLtHandle_t>, Destroy> light_handle_;
  std::map<Problem, std::optional<cublasLtMatmulAlgo_t>> algorithms_;
};

}  // namespace hotrow::gpu
