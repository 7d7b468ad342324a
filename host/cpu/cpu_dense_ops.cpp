#include <cblas.h>

#include "host/cpu/cpu_device.h"
#include "host/cpu/runtime/simd.h"

namespace hotrow::cpu {
namespace {

class CpuDenseOps final : public DenseOps {
 public:
  void multiply(const Product& product) override {
    const auto& [left, right, result, accumulate, batch] = product;
    const auto order = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
    const auto size = [](std::uint32_t value) { return static_cast<blasint>(value); };
    for (std::size_t i = 0; i < batch; ++i) {
      cblas_sgemm(CblasRowMajor, order(left.transposed), order(right.transposed),
                  size(result.matrix.rows), size(result.matrix.columns), size(product.depth()), 1,
                  left.matrix.data + i * left.batch_stride, size(left.matrix.stride),
                  right.matrix.data + i * right.batch_stride, size(right.matrix.stride),
                  accumulate ? 1 : 0, result.matrix.data + i * result.batch_stride,
                  size(result.matrix.stride));
    }
  }

  void apply(const Elementwise& operation) override {
    std::visit(
        [](const auto& chosen) {
          vectorised([&] {
            const auto element = chosen;  // a copy, which the stores cannot alias
            const Matrix shape = element.shape();
            for (std::uint32_t row = 0; row < shape.rows; ++row) {
              for (std::uint32_t column = 0; column < shape.columns; ++column) element(row, column);
            }
          });
        },
        operation);
  }
};

}  // namespace

std::unique_ptr<DenseOps> make_dense_ops() {
  openblas_set_num_threads(1);
  return std::make_unique<CpuDenseOps>();
}

}  // namespace hotrow::cpu
