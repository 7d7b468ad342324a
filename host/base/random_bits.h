// These functions scramble 64 bits and turn them into numbers, alike on the host and on a GPU.

#pragma once

#include <cstdint>
#include <numbers>

#include "host/base/float_math.h"

namespace hotrow {

inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// SplitMix64's output function: a bijection in which every input bit reaches every output bit.
HOTROW_HD std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Maps a hash to [0, count) by its top bits, so that each result owns one range of hashes.
HOTROW_HD std::uint32_t scale_hash(std::uint64_t hash, std::uint32_t count) {
  return static_cast<std::uint32_t>(((hash >> 32) * count) >> 32);
}

// Returns a number in [0, 1), made from the top 24 bits.
HOTROW_HD float unit_float(std::uint64_t bits) {
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F;
}

// Box-Muller, with the angle on the half circle where the sine takes each of its values once.
HOTROW_HD float standard_normal(std::uint64_t bits) {
  const float radius = std::sqrt(-2 * portable_log(1 - unit_float(bits)));
  return radius * portable_sin((unit_float(bits << 24) - 0.5F) * std::numbers::pi_v<float>);
}

}  // namespace hotrow
