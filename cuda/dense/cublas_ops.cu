#include <cublas_v2.h>

#include "cuda/dense/dense_module.h"
#include "cuda/runtime/kernel_loading.h"
#include "cuda/runtime/launch.cuh"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(std::string("cuBLAS could not ") + action + ": " +
                    cublasGetStatusString(status));
}

struct DestroyHandle {
  int ordinal = 0;

  void operator()(cublasHandle_t handle) const noexcept {
    const DeviceGuard guard(ordinal, std::nothrow);
    if (cublasDestroy(handle) != CUBLAS_STATUS_SUCCESS) {
      warn_on_failure(cudaErrorUnknown, "destroy a cuBLAS handle");
    }
  }
};

template <class Operation>
__global__ void apply_to_elements(Operation operation, std::uint32_t count, std::uint32_t columns) {
  for_each_index(count, [&](std::uint32_t i) { operation(i / columns, i % columns); });
}

class CublasOps final : public DenseOps {
 public:
  explicit CublasOps(const Queue& queue)
      : queue_(queue), handle_(nullptr, DestroyHandle{queue.ordinal}) {
    load_kernels(queue_.ordinal);
    const DeviceGuard guard(queue_.ordinal);
    cublasHandle_t handle = nullptr;
    check_cublas(cublasCreate(&handle), "start");
    handle_.reset(handle);
    check_cublas(cublasSetStream(handle, queue_.stream), "take a stream");
  }

  // cuBLAS is column-major, so it is asked for the transpose: result' = right' * left'.
  void multiply(const Product& product) override {
    const DeviceGuard guard(queue_.ordinal);
    const auto& [left, right, result, accumulate, batch] = product;
    const auto order = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const auto size = [](std::uint32_t value) { return static_cast<int>(value); };
    const auto step = [](const Product::Operand& of) {
      return static_cast<long long>(of.batch_stride);
    };
    const float one = 1;
    const float keep = accumulate ? 1 : 0;
    check_cublas(cublasSgemmStridedBatched(
                     handle_.get(), order(right.transposed), order(left.transposed),
                     size(result.matrix.columns), size(result.matrix.rows), size(product.depth()),
                     &one, right.matrix.data, size(right.matrix.stride), step(right),
                     left.matrix.data, size(left.matrix.stride), step(left), &keep,
                     result.matrix.data, size(result.matrix.stride), step(result), size(batch)),
                 "multiply matrices");
  }

  void apply(const Elementwise& operation) override {
    const DeviceGuard guard(queue_.ordinal);
    std::visit(
        [&](auto chosen) {
          const Matrix shape = chosen.shape();
          const std::uint32_t count = shape.rows * shape.columns;
          launch(queue_, apply_to_elements<decltype(chosen)>, grid_for(count), chosen, count,
                 shape.columns);
        },
        operation);
  }

 private:
  Queue queue_;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, DestroyHandle> handle_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cublas_ops(const Device& device) {
  return std::make_unique<CublasOps>(
      Queue{device.ordinal(), static_cast<cudaStream_t>(device.stream().handle)});
}

}  // namespace hotrow::gpu
