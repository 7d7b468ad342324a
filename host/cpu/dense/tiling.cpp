#include "host/cpu/dense/tiling.h"

#include <algorithm>
#include <utility>

namespace hotrow::cpu {
namespace {

// OpenBLAS copies both factors of each tile, which costs a few percent at this length.
constexpr std::uint32_t kEfficientLength = 512;
// Shorter tiles are made only to have this many, and only if each has this many multiplications.
constexpr std::uint32_t kFewTiles = 8;
constexpr std::uint64_t kLeastWork = 1 << 23;
// Partial sums take memory and a pass of their own, so the depth is not cut beyond this many tiles.
constexpr std::uint32_t kMostTilesByDepth = 16;

struct Range {
  std::uint32_t first;
  std::uint32_t count;
};

// Parts start at multiples of 16, which suits OpenBLAS's kernels and keeps cache lines apart.
Range part_of(std::uint32_t length, std::uint32_t parts, std::uint32_t index) {
  const auto start = [&](std::uint32_t part) {
    return part == parts
               ? length
               : static_cast<std::uint32_t>(std::uint64_t{length} * part / parts) / 16 * 16;
  };
  return {start(index), start(index + 1) - start(index)};
}

Product::Operand block_of(Product::Operand operand, Range rows, Range columns) {
  if (operand.transposed) std::swap(rows, columns);
  operand.matrix =
      operand.matrix.row_range(rows.first, rows.count).column_range(columns.first, columns.count);
  return operand;
}

}  // namespace

Tiling::Tiling(const Product& product)
    : product_(product), lengths_{product.result.rows, product.depth(), product.result.columns} {
  const std::uint64_t work = std::uint64_t{lengths_[kRows]} * lengths_[kDepth] * lengths_[kColumns];
  while (true) {
    const auto length = [&](Axis axis) {
      const bool stays_whole =
          axis == kDepth && (product.bias != nullptr || size() >= kMostTilesByDepth);
      return stays_whole ? 0 : lengths_[axis] / parts_[axis];
    };
    const Axis longest =
        std::max({kRows, kColumns, kDepth}, [&](Axis a, Axis b) { return length(a) < length(b); });
    const bool wants_more = size() < kFewTiles && work / size() >= 2 * kLeastWork;
    if (length(longest) < (wants_more ? 64 : 2 * kEfficientLength)) return;
    parts_[longest] *= 2;
  }
}

Product Tiling::tile(std::uint32_t index, float* partials) const {
  // Samples vary slowest, whether they are rows or the depth, so a thread keeps to the same ones.
  const std::uint32_t layer = index / parts_[kColumns] / parts_[kRows];
  const Range rows =
      part_of(lengths_[kRows], parts_[kRows], index / parts_[kColumns] % parts_[kRows]);
  const Range columns = part_of(lengths_[kColumns], parts_[kColumns], index % parts_[kColumns]);
  const Range depth = part_of(lengths_[kDepth], layers(), layer);
  Matrix result = product_.result;
  if (layer != 0) {
    result.stride = result.columns;
    result.data = partials + (layer - 1) * result.extent();
  }
  return {block_of(product_.left, rows, depth),
          block_of(product_.right, depth, columns),
          block_of({result}, rows, columns).matrix,
          product_.accumulate && layer == 0,
          product_.bias == nullptr ? nullptr : product_.bias + columns.first,
          product_.relu};
}

}  // namespace hotrow::cpu
