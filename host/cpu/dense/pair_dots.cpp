#include "host/cpu/dense/pair_dots.h"

#include <array>
#include <cstring>
#include <vector>

#include "host/cpu/runtime/simd.h"

namespace hotrow::cpu {
namespace {

// A block of this many rows and columns stays in registers.
constexpr std::size_t kBlockRows = 4;
constexpr std::size_t kBlockColumns = 16;

// Dots are copied out this many at a time.
constexpr std::size_t kCopied = 8;

// Views a matrix of whole blocks.
struct Padded {
  float* values;
  std::size_t stride;

  float* row(std::size_t index) const { return values + index * stride; }
};

// Owns three such matrices, which start as zeros and have room for either side to be the longer.
class Scratch {
 public:
  explicit Scratch(const VectorPairs& of)
      : count_(round_up<std::size_t>(of.count(), kBlockColumns)),
        each_(count_ * std::max(count_, round_up<std::size_t>(of.dim, kBlockColumns))),
        values_(3 * each_) {}

  Padded matrix(std::size_t index, std::size_t columns) {
    return {&values_[index * each_], round_up<std::size_t>(columns, kBlockColumns)};
  }

 private:
  std::size_t count_;
  std::size_t each_;
  std::vector<float> values_;
};

// Sets the block of `result` that starts at that row and column to that of left * right.
void multiply_block(Padded left, Padded right, std::size_t depth, Padded result, std::size_t row,
                    std::size_t column) {
  using Eight [[gnu::vector_size(8 * sizeof(float))]] = float;
  struct Sums {
    Eight low, high;
  };
  std::array<Sums, kBlockRows> sums{};
  const float* const factors = left.row(row);
  for (std::size_t at = 0; at < depth; ++at) {
    Eight low;
    Eight high;
    std::memcpy(&low, right.row(at) + column, sizeof low);
    std::memcpy(&high, right.row(at) + column + 8, sizeof high);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kBlockRows; ++i) {
      const float factor = factors[i * left.stride + at];
      sums[i].low += factor * low;
      sums[i].high += factor * high;
    }
  }
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kBlockRows; ++i) {
    using Unaligned [[gnu::aligned(alignof(float)), gnu::may_alias]] = Eight;
    *reinterpret_cast<Unaligned*>(result.row(row + i) + column) = sums[i].low;
    *reinterpret_cast<Unaligned*>(result.row(row + i) + column + 8) = sums[i].high;
  }
}

}  // namespace

void dot_pairs(const VectorPairs& of) {
  Scratch scratch(of);
  vectorised_for_dim(of.dim, [&](auto dim) {
    const std::uint32_t count = of.count();
    const Padded vectors = scratch.matrix(0, dim);
    const Padded transposed = scratch.matrix(1, count);
    const Padded dots = scratch.matrix(2, count);
    for (std::uint32_t sample = 0; sample < of.vectors.rows; ++sample) {
      const float* vector = &of.vectors(sample, 0);
      for (std::size_t a = 0; a < count; ++a, vector += dim) {
        copy_floats(vectors.row(a), vector, dim);
        for (std::size_t at = 0; at < dim; ++at) transposed.row(at)[a] = vector[at];
      }
      for (std::size_t a = 0; a < count; a += kBlockRows) {
        for (std::size_t b = 0; b <= a; b += kBlockColumns)
          multiply_block(vectors, transposed, dim, dots, a, b);
      }
      // What is copied beyond a row's pairs is overwritten by the next rows'.
      float* const pairs = &of.pairs(sample, 0);
      for (std::uint32_t a = 1; a < count; ++a) {
        const auto whole = round_up<std::size_t>(a, kCopied);
        copy_floats(pairs + pair_count(a), dots.row(a),
                    pair_count(a) + whole <= pair_count(count) ? whole : a);
      }
    }
  });
}

// A pair's gradient goes to both of its cells in a square, so one product serves both its vectors.
void dot_pairs_backward(const VectorPairs& of, const GradientTarget& gradient) {
  Scratch scratch(of);
  vectorised_for_dim(of.dim, [&](auto dim) {
    const std::uint32_t count = of.count();
    const Padded square = scratch.matrix(0, count);
    const Padded vectors = scratch.matrix(1, dim);
    const Padded sums = scratch.matrix(2, dim);
    for (std::uint32_t sample = 0; sample < of.vectors.rows; ++sample) {
      const float* pair = &of.pairs(sample, 0);
      const float* const given = &of.vectors(sample, 0);
      for (std::size_t a = 0; a < count; pair += a++) {
        copy_floats(vectors.row(a), given + a * dim, dim);
        for (std::size_t b = 0; b < a; ++b) square.row(b)[a] = pair[b];
        copy_floats(square.row(a), pair, a);
      }
      for (std::size_t a = 0; a < count; a += kBlockRows) {
        for (std::size_t at = 0; at < dim; at += kBlockColumns)
          multiply_block(square, vectors, count, sums, a, at);
      }
      float* target = &gradient.matrix(sample, 0);
      for (std::size_t a = 0; a < count; ++a, target += dim) {
        for (std::size_t at = 0; gradient.accumulate && at < dim; ++at)
          sums.row(a)[at] += target[at];
        copy_floats(target, sums.row(a), dim);
      }
    }
  });
}

}  // namespace hotrow::cpu
