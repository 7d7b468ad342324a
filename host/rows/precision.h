// These conversions between floats and 16 bits are written once for both back ends. They select and
// never branch, so loops over them vectorise.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "host/base/float_math.h"
#include "hotrow/types.h"

namespace hotrow {

HOTROW_HD std::size_t bytes_per_value(Precision precision) {
  return precision == Precision::kFloat32 ? sizeof(float) : sizeof(std::uint16_t);
}

namespace detail {

inline constexpr std::uint32_t kMagnitudeBits = 0x7fffffff;
inline constexpr std::uint32_t kInfinityBits = 0x7f800000;

// Rounds to the nearest, and a tie to even.
HOTROW_HD std::uint32_t drop_bits(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace detail

struct BFloat16 {
  static constexpr float kLargest = 0x1.fep127F;

  HOTROW_HD static std::uint16_t narrow(float value) {
    const std::uint32_t bits = bits_of(value);
    const bool is_nan = (bits & detail::kMagnitudeBits) > detail::kInfinityBits;
    return static_cast<std::uint16_t>(is_nan ? 0x7fc0 : detail::drop_bits(bits, 16));
  }

  // Rounds a value of at most kLargest to one of its two neighbours. If the low bits of `noise` are
  // random, the chance of each grows in proportion to how near it is.
  HOTROW_HD static std::uint16_t narrow_by_chance(float value, std::uint32_t noise) {
    return static_cast<std::uint16_t>((bits_of(value) + (noise & 0xffff)) >> 16);
  }

  HOTROW_HD static float widen(std::uint16_t bits) { return float_from(std::uint32_t{bits} << 16); }
};

struct Float16 {
  static constexpr float kLargest = 65504;
  static constexpr int kDroppedBits = 13;
  static constexpr std::uint32_t kSign = 0x8000;
  static constexpr std::uint32_t kInfinity = 0x7c00;
  static constexpr std::uint32_t kSmallestNormal = 0x0400;
  // The two formats' exponent biases differ by this.
  static constexpr std::uint32_t kRebias = (127U - 15) << 23;

  HOTROW_HD static std::uint16_t narrow(float value) {
    const std::uint32_t magnitude = bits_of(value) & detail::kMagnitudeBits;
    const std::uint32_t normal =
        std::min(detail::drop_bits(magnitude - kRebias, kDroppedBits), +kInfinity);
    // Floats next to 0.5 are as far apart as the subnormals, so the addition does the rounding.
    const std::uint32_t subnormal = bits_of(float_from(magnitude) + 0.5F) - bits_of(0.5F);
    const bool is_small = magnitude < kRebias + (kSmallestNormal << kDroppedBits);
    const std::uint32_t number = (bits_of(value) >> 16 & kSign) | (is_small ? subnormal : normal);
    return static_cast<std::uint16_t>(magnitude > detail::kInfinityBits ? 0x7e00 : number);
  }

  // Rounds as BFloat16::narrow_by_chance does.
  HOTROW_HD static std::uint16_t narrow_by_chance(float value, std::uint32_t noise) {
    const float size = std::abs(value);
    // Both are the result's bits, followed by those that will be dropped.
    const std::uint32_t normal = bits_of(size) - kRebias;
    const auto subnormal = static_cast<std::int32_t>(std::min(size, 0x1p-14F) * 0x1p37F);
    const std::uint32_t exact = size < 0x1p-14F ? static_cast<std::uint32_t>(subnormal) : normal;
    const std::uint32_t rounded = (exact + (noise & ((1U << kDroppedBits) - 1))) >> kDroppedBits;
    return static_cast<std::uint16_t>((bits_of(value) >> 16 & kSign) | rounded);
  }

  HOTROW_HD static float widen(std::uint16_t bits) {
    const std::uint32_t magnitude = bits & (kSign - 1);
    const std::uint32_t normal =
        (magnitude << kDroppedBits) + (magnitude < kInfinity ? kRebias : 2 * kRebias);
    const std::uint32_t subnormal =
        bits_of(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
    return float_from((bits & kSign) << 16 | (magnitude < kSmallestNormal ? subnormal : normal));
  }
};

// Narrows a value for a payload. A finite one stays finite: beyond the format's range it becomes
// the largest there is. NaN and Inf stay as they are, so that the shard keeps them out of its rows.
template <class Format>
HOTROW_HD std::uint16_t narrow_within_range(float value) {
  const std::uint32_t bits = bits_of(value);
  const std::uint32_t magnitude = bits & detail::kMagnitudeBits;
  const std::uint32_t largest = bits_of(Format::kLargest);
  const bool is_beyond = magnitude > largest && magnitude < detail::kInfinityBits;
  return Format::narrow(float_from(is_beyond ? bits - magnitude + largest : bits));
}

// Calls `use` with the format of a precision that has 16 bits.
template <class Use>
constexpr void with_narrow_format(Precision precision, const Use& use) {
  if (precision == Precision::kFloat16) {
    use(Float16{});
  } else {
    use(BFloat16{});
  }
}

}  // namespace hotrow
