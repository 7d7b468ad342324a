// Matrix products against plain loops, at the sizes at which they are cut up or rounded.

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using Floats = std::vector<float>;

struct ProductCase {
  std::uint32_t rows, depth, columns;
  bool transposes_left = false;
  bool transposes_right = false;
  bool accumulates = false;
  bool has_bias = false;
};

// Its matrices start off any alignment, and have gaps between their rows.
class RandomProduct {
 public:
  explicit RandomProduct(const ProductCase& shape) : shape_(shape) {
    Random random(shape.rows);
    const std::uint32_t sides = shape.rows + shape.columns + 4;
    memory_ =
        random_floats(random, sides * (shape.depth + 2) + (shape.rows + 3) * (shape.columns + 2));
  }

  Floats computed(const std::string& device_name, DenseOptions options) const {
    const auto device = open_device(device_name);
    const DeviceArray memory(*device, memory_);
    make_dense_ops(*device, options)->multiply(product_in(memory.data()));
    return memory.download();
  }

  Floats expected() const {
    Floats memory = memory_;
    const auto [left, right, result, accumulate, bias, relu] = product_in(memory.data());
    const auto at = [](const Product::Operand& of, std::uint32_t i, std::uint32_t j) {
      return double{of.transposed ? of.matrix(j, i) : of.matrix(i, j)};
    };
    for (std::uint32_t row = 0; row < result.rows; ++row) {
      for (std::uint32_t column = 0; column < result.columns; ++column) {
        double sum = accumulate ? result(row, column) : 0;
        for (std::uint32_t i = 0; i < shape_.depth; ++i)
          sum += at(left, row, i) * at(right, i, column);
        result(row, column) = static_cast<float>(relu ? std::max(0.0, sum + bias[column]) : sum);
      }
    }
    return memory;
  }

 private:
  Product product_in(float* memory) const {
    const auto take = [&](std::uint32_t rows, std::uint32_t columns, bool transposed) {
      if (transposed) std::swap(rows, columns);
      const Matrix matrix{memory + 1, rows, columns, columns + 1};
      memory += std::size_t{rows} * matrix.stride;
      return Product::Operand{matrix, transposed};
    };
    return {take(shape_.rows, shape_.depth, shape_.transposes_left),
            take(shape_.depth, shape_.columns, shape_.transposes_right),
            take(shape_.rows, shape_.columns, false).matrix,
            shape_.accumulates,
            shape_.has_bias ? memory + 1 : nullptr,
            shape_.has_bias};
  }

  ProductCase shape_;
  Floats memory_;
};

float largest_difference(const Floats& first, const Floats& second) {
  float largest = 0;
  for (std::size_t i = 0; i < first.size(); ++i)
    largest = std::max(largest, std::abs(first[i] - second[i]));
  return largest;
}

class DenseOpsTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(DenseOpsTest);

TEST_P(DenseOpsTest, ProductsAreRightAndHaveTheSameBitsOnAnyThreads) {
  for (const ProductCase& shape :
       {ProductCase{2500, 9, 7, false, false, false, true},
        ProductCase{9, 20, 2100, false, true, true, true}, ProductCase{37, 4099, 11, true},
        ProductCase{1100, 2050, 3, true, false, true}, ProductCase{270, 260, 250, false, true},
        ProductCase{1, 3000, 50}, ProductCase{1, 70, 5, true, true, true},
        ProductCase{2049, 30, 1, false, false, false, true}, ProductCase{30, 2049, 1, true, true},
        ProductCase{40, 1, 6, false, true}}) {
    SCOPED_TRACE(testing::Message()
                 << shape.rows << " by " << shape.depth << " by " << shape.columns);
    const RandomProduct product(shape);
    const Floats computed = product.computed(GetParam(), {});
    EXPECT_LT(largest_difference(computed, product.expected()), 1e-3);
    EXPECT_TRUE(same_bits(computed, product.computed(GetParam(), {.cpu_threads = 3})));
  }
}

TEST_P(DenseOpsTest, OnlyAGpuRoundsItsFactors) {
  for (const bool has_bias : {false, true}) {
    const RandomProduct product({64, 64, 64, false, false, false, has_bias});
    const auto error = [&](Math math) {
      return largest_difference(product.computed(GetParam(), {math}), product.expected());
    };
    // A GPU need not use the freedom that it is given.
    const bool may_round = GetParam() != std::string("cpu");
    EXPECT_LT(error(Math::kFloat32), 1e-5);
    EXPECT_LT(error(Math::kTensorFloat32), may_round ? 1e-2 : 1e-5);
    EXPECT_LT(error(Math::kBFloat16), may_round ? 1e-1 : 1e-5);
  }
}

}  // namespace
}  // namespace hotrow::test
