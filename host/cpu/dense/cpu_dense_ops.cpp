#include <cblas.h>

#include <vector>

#include "host/cpu/cpu_device.h"
#include "host/cpu/dense/pair_dots.h"
#include "host/cpu/dense/tiling.h"
#include "host/cpu/runtime/simd.h"
#include "host/cpu/runtime/thread_pool.h"

namespace hotrow::cpu {
namespace {

// The pool judges a job by its keys, and one of those takes about as long as this many elements.
constexpr std::size_t kElementsPerKey = 8;

struct Block {
  std::uint32_t first_row, end_row, first_column, end_column;
};

template <class Operation>
void apply_to_block(const Operation& operation, Block block) {
  vectorised([&operation, block] {
    const Operation element = operation;  // a copy, which the stores cannot alias
    for (std::uint32_t row = block.first_row; row < block.end_row; ++row) {
      // No call of an operation writes what another reads.
#ifndef __clang__
#pragma GCC ivdep
#endif
      for (std::uint32_t column = block.first_column; column < block.end_column; ++column)
        element(row, column);
    }
  });
}

void multiply_on_this_thread(const Product& product) {
  const auto& [left, right, result, accumulate, bias, relu] = product;
  const auto order = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  const auto size = [](std::uint32_t value) { return static_cast<blasint>(value); };
  // OpenBLAS clears a result more slowly, and some versions keep a NaN that was there.
  if (!accumulate) {
    for (std::uint32_t row = 0; row < result.rows; ++row)
      std::fill_n(&result(row, 0), result.columns, 0.F);
  }
  // A product with a vector is quicker as such, since OpenBLAS then copies neither factor.
  const auto times_vector = [&](Matrix matrix, bool transposed, const float* vector,
                                std::uint32_t vector_step, std::uint32_t result_step) {
    cblas_sgemv(CblasRowMajor, order(transposed), size(matrix.rows), size(matrix.columns), 1,
                matrix.data, size(matrix.stride), vector, size(vector_step), 1, result.data,
                size(result_step));
  };
  if (result.rows == 1) {
    times_vector(right.matrix, !right.transposed, left.matrix.data,
                 left.transposed ? left.matrix.stride : 1, 1);
  } else if (result.columns == 1) {
    times_vector(left.matrix, left.transposed, right.matrix.data,
                 right.transposed ? 1 : right.matrix.stride, result.stride);
  } else {
    cblas_sgemm(CblasRowMajor, order(left.transposed), order(right.transposed), size(result.rows),
                size(result.columns), size(product.depth()), 1, left.matrix.data,
                size(left.matrix.stride), right.matrix.data, size(right.matrix.stride), 1,
                result.data, size(result.stride));
  }
  if (bias == nullptr) return;
  apply_to_block(elementwise::AddBias{result, {bias, 1, result.columns, result.columns}, relu},
                 {0, result.rows, 0, result.columns});
}

class CpuDenseOps final : public DenseOps {
 public:
  explicit CpuDenseOps(unsigned threads) : threads_(threads) {}

  void multiply(const Product& product) override {
    const Tiling tiling(product);
    const Matrix result = product.result;
    const std::size_t floats = std::size_t{result.rows} * result.columns;
    partials_.resize(std::max(partials_.size(), (tiling.layers() - 1) * floats));
    threads_.run(tiling.size(), floats * product.depth() / kElementsPerKey, [&](std::size_t index) {
      multiply_on_this_thread(tiling.tile(static_cast<std::uint32_t>(index), partials_.data()));
    });
    if (tiling.layers() == 1) return;
    for_each_block(result, tiling.layers(), [&](Block block) {
      for (std::uint32_t layer = 1; layer < tiling.layers(); ++layer) {
        const Matrix partial{&partials_[(layer - 1) * floats], result.rows, result.columns,
                             result.columns};
        apply_to_block(elementwise::Copy{partial, {result, true}}, block);
      }
    });
  }

  void dot_pairs(const VectorPairs& of) override {
    for_each_sample_range(of, [](const VectorPairs& part, Block) { cpu::dot_pairs(part); });
  }

  void dot_pairs_backward(const VectorPairs& of, const GradientTarget& gradient) override {
    for_each_sample_range(of, [&](const VectorPairs& part, Block block) {
      cpu::dot_pairs_backward(part, {gradient.matrix.row_range(block.first_row, part.vectors.rows),
                                     gradient.accumulate});
    });
  }

  void apply(const Elementwise& operation) override {
    // A loss takes a logarithm and a power of each element.
    const std::size_t cost = std::holds_alternative<elementwise::Loss>(operation) ? 32 : 1;
    std::visit(
        [&](const auto& chosen) {
          for_each_block(chosen.shape(), cost, [&](Block block) { apply_to_block(chosen, block); });
        },
        operation);
  }

 private:
  // Shares out the rows, or the columns of a single row. An element takes `cost` times as long as
  // in a copy.
  template <class Work>
  void for_each_block(const Matrix& shape, std::size_t cost, const Work& work) {
    const std::size_t keys = std::size_t{shape.rows} * shape.columns * cost / kElementsPerKey;
    const std::uint64_t length = shape.rows == 1 ? shape.columns : shape.rows;
    const std::size_t parts =
        threads_.would_share(keys)
            ? std::min<std::size_t>(length, std::size_t{4} * threads_.threads())
            : 1;
    threads_.run(parts, keys, [&](std::size_t part) {
      const auto first = static_cast<std::uint32_t>(length * part / parts);
      const auto end = static_cast<std::uint32_t>(length * (part + 1) / parts);
      work(shape.rows == 1 ? Block{0, 1, first, end} : Block{first, end, 0, shape.columns});
    });
  }

  template <class Work>
  void for_each_sample_range(const VectorPairs& of, const Work& work) {
    for_each_block(of.pairs.column_range(0, 1), std::size_t{of.pairs.columns} * of.dim / 4,
                   [&](Block block) {
                     const std::uint32_t rows = block.end_row - block.first_row;
                     work(VectorPairs{of.vectors.row_range(block.first_row, rows),
                                      of.dim,
                                      of.pairs.row_range(block.first_row, rows),
                                      {}},
                          block);
                   });
  }

  ThreadPool threads_;
  std::vector<float> partials_;
};

}  // namespace

std::unique_ptr<DenseOps> make_dense_ops(unsigned threads) {
  openblas_set_num_threads(1);
  return std::make_unique<CpuDenseOps>(threads);
}

}  // namespace hotrow::cpu
