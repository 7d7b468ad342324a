// DenseOps queues the arithmetic of dense layers on one device. No dimension may be 0.

#pragma once

#include <cstddef>
#include <cstdint>

#include "host/backend/elementwise.h"
#include "host/backend/matrix.h"

namespace hotrow {

// What a GPU may round the factors of a matrix product to. Sums are floats, and the CPU always
// multiplies floats.
enum class Math : std::uint8_t { kFloat32, kTensorFloat32, kBFloat16 };

struct DenseOptions {
  Math math = Math::kFloat32;
  // No result depends on this.
  unsigned cpu_threads = 1;
};

// result = left * right, or += with `accumulate`.
struct Product {
  struct Operand {
    Matrix matrix;
    bool transposed = false;
  };

  Operand left;
  Operand right;
  Matrix result;
  bool accumulate = false;
  // If there is a bias, it is then added to each row, and a ReLU may follow.
  float* bias = nullptr;
  bool relu = false;

  std::uint32_t depth() const { return left.transposed ? left.matrix.rows : left.matrix.columns; }
};

HOTROW_HD constexpr std::uint32_t pair_count(std::uint32_t vectors) {
  return vectors * (vectors - 1) / 2;
}

// Each row of `vectors` is read as vectors of `dim`. For a > b, column pair_count(a) + b of `pairs`
// belongs to vectors a and b.
struct VectorPairs {
  Matrix vectors;
  std::uint32_t dim = 0;
  Matrix pairs;
  // This has count() squared columns.
  Matrix scratch;

  std::uint32_t count() const { return vectors.columns / dim; }
};

class DenseOps {
 public:
  virtual ~DenseOps() = default;

  virtual void multiply(const Product& product) = 0;
  // Sets each pair to the dot product of its vectors.
  virtual void dot_pairs(const VectorPairs& of) = 0;
  // Takes `pairs` as the gradients of those products, and gives the vectors theirs.
  virtual void dot_pairs_backward(const VectorPairs& of, const GradientTarget& gradient) = 0;
  // Calls operation(row, column) for each element of its shape(), in any order.
  virtual void apply(const Elementwise& operation) = 0;
};

}  // namespace hotrow
