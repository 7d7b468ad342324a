// Matrix arithmetic, with the rounding of each compute type.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "cublas/operands.h"

namespace gpusim::cublas {

enum class Rounding : std::uint8_t { kNone, kTf32, kHalf, kBfloat };

struct Precision {
  Rounding inputs = Rounding::kNone;
  Rounding sums = Rounding::kNone;
};

// Keeps ten bits of the significand, ties to even.
inline float to_tf32(float x) {
  if (!std::isfinite(x)) return x;
  std::uint32_t bits = 0;
  std::memcpy(&bits, &x, sizeof bits);
  bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU;
  std::memcpy(&x, &bits, sizeof bits);
  return x;
}

inline void round_all(Rounding rounding, float* x, size_t n) {
  if (rounding == Rounding::kTf32) std::transform(x, x + n, x, to_tf32);
  if (rounding == Rounding::kHalf)
    std::transform(x, x + n, x, [](float v) { return float(__half(v)); });
  if (rounding == Rounding::kBfloat)
    std::transform(x, x + n, x, [](float v) { return float(__nv_bfloat16(v)); });
}

// sum += the four columns starting at `a`, weighted by b[0..3].
inline void add_four_columns(float* __restrict sum, const float* a, size_t m, const float* b) {
  const float b0 = b[0];
  const float b1 = b[1];
  const float b2 = b[2];
  const float b3 = b[3];
  for (size_t i = 0; i < m; ++i)
    sum[i] += (a[i] * b0 + a[m + i] * b1) + (a[2 * m + i] * b2 + a[3 * m + i] * b3);
}

inline Dense product(const Operand& left, const Operand& right, Precision precision) {
  const size_t m = left.rows;
  const size_t k = left.cols;
  const size_t n = right.cols;
  Dense a = left.load();
  Dense b = right.load();
  Dense c(m * n);
  round_all(precision.inputs, a.data(), a.size());
  round_all(precision.inputs, b.data(), b.size());
  a.resize(m * ((k + 3) / 4 * 4));
  for (size_t j = 0; j < n; ++j) {
    for (size_t p = 0; p < k; p += 4) {
      std::array<float, 4> weights{};
      std::copy_n(&b[j * k + p], std::min<size_t>(4, k - p), weights.data());
      add_four_columns(&c[j * m], &a[p * m], m, weights.data());
      round_all(precision.sums, &c[j * m], m);
    }
  }
  return c;
}

// sum += weight * term(), where a zero weight means that the term is not even read.
template <class Term>
void add_scaled(Dense& sum, float weight, Term term) {
  if (weight == 0) return;
  Dense values = term();
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * values[i];
}

// c = alpha a b + beta c
inline void multiply(float alpha, const Operand& a, const Operand& b, float beta, const Operand& c,
                     Precision precision = {}) {
  Dense result(c.size());
  add_scaled(result, a.cols != 0 ? alpha : 0, [&] { return product(a, b, precision); });
  add_scaled(result, beta, [&] { return c.load(); });
  c.store(result);
}

// c = alpha a + beta b
inline void combine(float alpha, const Operand& a, float beta, const Operand& b, const Operand& c) {
  Dense result(c.size());
  add_scaled(result, alpha, [&] { return a.load(); });
  add_scaled(result, beta, [&] { return b.load(); });
  c.store(result);
}

inline double dot(const Dense& x, const Dense& y) {
  double sum = 0;
  for (size_t i = 0; i < x.size(); ++i) sum += static_cast<double>(x[i]) * y[i];
  return sum;
}

}  // namespace gpusim::cublas
