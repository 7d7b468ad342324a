// DenseOps queues the arithmetic of dense layers on one device. No dimension may be 0.

#pragma once

#include <cstddef>
#include <cstdint>

#include "host/backend/elementwise.h"
#include "host/backend/matrix.h"

namespace hotrow {

// result = left * right, or += with `accumulate`.
struct Product {
  struct Operand {
    Matrix matrix;
    bool transposed = false;
    // Floats from one matrix of a batch to the next.
    std::size_t batch_stride = 0;
  };

  Operand left;
  Operand right;
  Operand result;  // never transposed
  bool accumulate = false;
  std::uint32_t batch = 1;

  std::uint32_t depth() const { return left.transposed ? left.matrix.rows : left.matrix.columns; }
};

class DenseOps {
 public:
  virtual ~DenseOps() = default;

  virtual void multiply(const Product& product) = 0;
  // Calls operation(row, column) for each element of its shape(), in any order.
  virtual void apply(const Elementwise& operation) = 0;
};

}  // namespace hotrow
