#include "cuda/dense/cublas_products.h"
#include "cuda/dense/dense_module.h"
#include "cuda/runtime/kernel_loading.h"
#include "cuda/runtime/launch.cuh"

namespace hotrow::gpu {
namespace {

template <class Operation>
__global__ void apply_to_elements(Operation operation, std::uint32_t count, std::uint32_t columns) {
  for_each_index(count, [&](std::uint32_t i) { operation(i / columns, i % columns); });
}

// Each row of `squares` is a square of `count` by `count`. This copies what is below its diagonal.
struct TakePairs {
  Matrix squares, pairs;
  std::uint32_t count;

  Matrix shape() const { return squares; }
  __device__ void operator()(std::uint32_t row, std::uint32_t cell) const {
    const std::uint32_t a = cell / count;
    const std::uint32_t b = cell % count;
    if (a > b) pairs(row, pair_count(a) + b) = squares(row, cell);
  }
};

// Puts each pair in both of its cells, and zeros on the diagonal.
struct SpreadPairs {
  Matrix squares, pairs;
  std::uint32_t count;

  Matrix shape() const { return squares; }
  __device__ void operator()(std::uint32_t row, std::uint32_t cell) const {
    const std::uint32_t a = cell / count;
    const std::uint32_t b = cell % count;
    squares(row, cell) = a == b ? 0 : pairs(row, a > b ? pair_count(a) + b : pair_count(b) + a);
  }
};

class CublasOps final : public DenseOps {
 public:
  CublasOps(const Device& device, Math math)
      : queue_{device.ordinal(), static_cast<cudaStream_t>(device.stream().handle)},
        products_(device, math) {}

  void multiply(const Product& product) override {
    const DeviceGuard guard(queue_.ordinal);
    if (product.bias != nullptr && products_.multiply_with_bias(product)) return;
    products_.multiply(product);
    if (product.bias == nullptr) return;
    const std::uint32_t columns = product.result.columns;
    launch_on_elements(
        elementwise::AddBias{product.result, {product.bias, 1, columns, columns}, product.relu});
  }

  // Each sample's vectors are multiplied by their own transpose.
  void dot_pairs(const VectorPairs& of) override {
    const DeviceGuard guard(queue_.ordinal);
    const Matrix vectors = of.vectors.first_row_as(of.count(), of.dim);
    products_.multiply(
        {{vectors}, {vectors, true}, of.scratch.first_row_as(of.count(), of.count())},
        {of.vectors.rows, of.vectors.stride, of.vectors.stride, of.scratch.stride});
    launch_on_elements(TakePairs{of.scratch, of.pairs, of.count()});
  }

  void dot_pairs_backward(const VectorPairs& of, const GradientTarget& gradient) override {
    const DeviceGuard guard(queue_.ordinal);
    launch_on_elements(SpreadPairs{of.scratch, of.pairs, of.count()});
    products_.multiply(
        {{of.scratch.first_row_as(of.count(), of.count())},
         {of.vectors.first_row_as(of.count(), of.dim)},
         gradient.matrix.first_row_as(of.count(), of.dim),
         gradient.accumulate},
        {of.vectors.rows, of.scratch.stride, of.vectors.stride, gradient.matrix.stride});
  }

  void apply(const Elementwise& operation) override {
    const DeviceGuard guard(queue_.ordinal);
    std::visit([&](const auto& chosen) { launch_on_elements(chosen); }, operation);
  }

 private:
  template <class Operation>
  void launch_on_elements(const Operation& operation) const {
    const Matrix shape = operation.shape();
    const std::uint32_t count = shape.rows * shape.columns;
    launch(queue_, apply_to_elements<Operation>, grid_for(count), operation, count, shape.columns);
  }

  Queue queue_;
  CublasProducts products_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cublas_ops(const Device& device, Math math) {
  load_kernels(device.ordinal());
  const DeviceGuard guard(device.ordinal());
  return std::make_unique<CublasOps>(device, math);
}

}  // namespace hotrow::gpu
