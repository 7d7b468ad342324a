// A Tiling cuts a matrix product into smaller ones that threads can take. OpenBLAS's own threads
// would change the order of its sums, so the cuts depend on nothing but the product's shape.

#pragma once

#include <array>
#include <cstdint>

#include "host/backend/dense_ops.h"

namespace hotrow::cpu {

class Tiling {
 public:
  explicit Tiling(const Product& product);

  std::uint32_t size() const { return parts_[kRows] * parts_[kColumns] * parts_[kDepth]; }
  // The depth is cut only where the result has too few tiles, and never if there is a bias.
  std::uint32_t layers() const { return parts_[kDepth]; }

  // The tiles of the first layer go to the product's result. The caller must then add those of the
  // others, which go to `partials`: one packed matrix like the result for each.
  Product tile(std::uint32_t index, float* partials) const;

 private:
  enum Axis : std::uint8_t { kRows, kDepth, kColumns };

  Product product_;
  std::array<std::uint32_t, 3> lengths_;
  std::array<std::uint32_t, 3> parts_{1, 1, 1};
};

}  // namespace hotrow::cpu
