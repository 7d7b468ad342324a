#pragma once

#include <cstdint>
#include <numbers>
#include <string>

#include "host/base/float_math.h"
#include "host/rows/hash.h"
#include "hotrow/initializers.h"

namespace hotrow {

// In [0, 1), from the top 24 bits.
HOTROW_HD float unit_float(std::uint64_t bits) {
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F;
}

// Box-Muller, with the angle on the half circle where the sine takes each of its values once.
HOTROW_HD float standard_normal(std::uint64_t bits) {
  const float radius = std::sqrt(-2 * portable_log(1 - unit_float(bits)));
  return radius * portable_sin((unit_float(bits << 24) - 0.5F) * std::numbers::pi_v<float>);
}

HOTROW_HD float truncated_normal(std::uint64_t bits) {
  float draw = standard_normal(bits);
  while (std::abs(draw) > 2) {
    bits = mix(bits + kGoldenRatio);
    draw = standard_normal(bits);
  }
  return draw;
}

enum class InitializerKind : std::uint8_t { kConstant, kUniform, kNormal, kTruncatedNormal };

// Counter-based, so a weight is the same in any order and on any shard. Part of the wire protocol.
struct InitializerSpec {
  InitializerKind kind = InitializerKind::kConstant;
  float shift = 0;  // the constant, the lower bound or the mean
  float scale = 0;  // the width or the standard deviation

  bool operator==(const InitializerSpec&) const = default;

  // `row_seed` is hash_key(key, the table's seed).
  HOTROW_HD float value(std::uint64_t row_seed, std::uint32_t column) const {
    if (kind == InitializerKind::kConstant) return shift;
    const std::uint64_t bits = mix(row_seed + (column + std::uint64_t{1}) * kGoldenRatio);
    if (kind == InitializerKind::kTruncatedNormal) return shift + scale * truncated_normal(bits);
    const float draw = kind == InitializerKind::kUniform ? unit_float(bits) : standard_normal(bits);
    return shift + scale * draw;
  }
};

InitializerSpec make_initializer_spec(const Initializer& initializer, double fan_in,
                                      double fan_out);
// Throws InvalidArgument, naming the value at fault and its `owner`.
void validate(const InitializerSpec& spec, const std::string& owner);
std::string describe(const InitializerSpec& spec);

}  // namespace hotrow
