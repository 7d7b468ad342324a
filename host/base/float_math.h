// These are our own logarithm, sine and so on, since those of C and CUDA differ in their last bits.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "host/base/host_device.h"

namespace hotrow {

HOTROW_HD std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

HOTROW_HD float float_from(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Returns nonzero for NaN and Inf. It is an integer, so that OR-ing it over a row vectorises.
HOTROW_HD std::uint32_t non_finite(float value) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  return (bits_of(value) & kExponent) == kExponent ? 1 : 0;
}

// ln(x) for a positive normal x, by the series of artanh on a mantissa in [sqrt(1/2), sqrt(2)).
HOTROW_HD float portable_log(float x) {
  const std::uint32_t rounded_root_half = 0x3f3504f3;
  const auto exponent = static_cast<std::int32_t>(bits_of(x) - rounded_root_half) >> 23;
  const float mantissa = float_from(bits_of(x) - (static_cast<std::uint32_t>(exponent) << 23));
  const float s = (mantissa - 1) / (mantissa + 1);
  const float q = s * s;
  const float series = 1 + q * (1.F / 3 + q * (1.F / 5 + q * (1.F / 7 + q * (1.F / 9))));
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> + 2 * s * series;
}

// sin(x) for |x| <= pi/2, by its Taylor series.
HOTROW_HD float portable_sin(float x) {
  const float q = x * x;
  const float tail = 1.F / 5040 - q * (1.F / 362880 - q * (1 / 39916800.F));
  return x * (1 - q * (1.F / 6 - q * (1.F / 120 - q * tail)));
}

HOTROW_HD double portable_pow(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result *= base;
    base *= base;
  }
  return result;
}

// e^x for |x| <= 1/2, by its Taylor series.
template <class Real>
HOTROW_HD Real portable_exp_near_zero(Real x) {
  Real sum = 1;
  for (int term = 2 * sizeof(Real); term != 0; --term) sum = 1 + sum * x / static_cast<Real>(term);
  return sum;
}

// The base must be finite and not negative, and the exponent in [0, 1]. It gives about six digits.
HOTROW_HD float fractional_pow(float base, float exponent) {
  if (base < std::numeric_limits<float>::min()) return exponent == 0 ? 1 : 0;
  const float log = exponent * portable_log(base);
  const auto twos =
      std::min(static_cast<std::int32_t>(log * std::numbers::log2e_v<float> + 127.5F), 254);
  const float rest = log - static_cast<float>(twos - 127) * std::numbers::ln2_v<float>;
  return portable_exp_near_zero(rest) * float_from(static_cast<std::uint32_t>(twos) << 23);
}

}  // namespace hotrow
