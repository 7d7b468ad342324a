// An InitializerSpec computes a new row's weights from hashes, so a weight is the same in any order
// and on any shard. Its values are part of the wire protocol.

#pragma once

#include <cstdint>
#include <string>

#include "host/rows/hash.h"
#include "hotrow/initializers.h"

namespace hotrow {

HOTROW_HD float truncated_normal(std::uint64_t bits) {
  float draw = standard_normal(bits);
  while (std::abs(draw) > 2) {
    bits = mix(bits + kGoldenRatio);
    draw = standard_normal(bits);
  }
  return draw;
}

enum class InitializerKind : std::uint8_t { kConstant, kUniform, kNormal, kTruncatedNormal };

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
