#include "ops/formats.h"

#include <math.h>

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "ops/lanewise.h"

namespace gpusim {
namespace {

struct Layout {
  int exponent_bits, mantissa_bits;

  int min_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  u64 sign() const { return 1ULL << (exponent_bits + mantissa_bits); }
  u64 smallest_normal() const { return 1ULL << mantissa_bits; }
  // The first encoding above the finite ones: infinity, or NaN in e4m3, which has no infinity.
  u64 overflow() const { return exponent_bits == 4 ? sign() - 1 : sign() - smallest_normal(); }
};

Layout layout_of(Kind kind) {
  switch (kind) {
    case Kind::kHalf:
      return {5, 10};
    case Kind::kBFloat:
      return {8, 7};
    case Kind::kTensorFloat:
      return {8, 10};
    case Kind::kE4M3:
      return {4, 3};
    case Kind::kE5M2:
      return {5, 2};
    default:
      return {8, 23};
  }
}

u64 encode_magnitude(double value, Layout layout, Rounding rounding) {
  const u64 bits = to_bits(std::fabs(value));
  if (bits == 0) return 0;
  if (std::isinf(value)) return layout.overflow();
  const int exponent = static_cast<int>(bits >> 52) - 1023;
  const u64 significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const int shift =
      std::min(52 - layout.mantissa_bits + std::max(0, layout.min_exponent() - exponent), 63);
  const u64 kept = significand >> shift;
  const u64 lost = significand - (kept << shift);
  const u64 half = 1ULL << (shift - 1);

  const bool nearest = rounding == Rounding::kNearest || rounding == Rounding::kAway;
  const bool outward = rounding == (std::signbit(value) ? Rounding::kDown : Rounding::kUp);
  const bool increment =
      nearest ? lost > half || (lost == half && (((kept & 1) != 0) || rounding == Rounding::kAway))
              : outward && lost != 0;
  const u64 encoded =
      (static_cast<u64>(std::max(0, exponent - layout.min_exponent())) << layout.mantissa_bits) +
      kept + static_cast<u64>(increment);
  return std::min(encoded, layout.overflow() - static_cast<u64>(!(nearest || outward)));
}

}  // namespace

double to_double(u64 bits, Type type, bool flush_subnormals) {
  if (type.bits == 64) return from_bits<double>(bits);
  const Layout layout = layout_of(type.kind);
  const u64 magnitude = bits & (layout.sign() - 1);
  const u64 exponent = magnitude >> layout.mantissa_bits;
  double value = NAN;
  if (magnitude >= layout.overflow()) {
    value = magnitude == layout.overflow() && type.kind != Kind::kE4M3 ? INFINITY : NAN;
  } else if (exponent == 0) {
    value = flush_subnormals || magnitude == 0
                ? 0
                : std::ldexp(magnitude, layout.min_exponent() - layout.mantissa_bits);
  } else {
    value = from_bits<double>((magnitude << (52 - layout.mantissa_bits)) +
                              (static_cast<u64>(1022 + layout.min_exponent()) << 52));
  }
  return ((bits & layout.sign()) != 0) ? -value : value;
}

u64 from_double(double value, Type type, const Instruction& modifiers) {
  if (modifiers.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  if (modifiers.relu && value <= 0) value = 0;
  if (type.bits == 64) return to_bits(value);

  const Layout layout = layout_of(type.kind);
  u64 bits = layout.sign() - 1;  // the canonical NaN
  if (!std::isnan(value)) {
    bits = encode_magnitude(value, layout, modifiers.rounding);
    if (modifiers.finite) bits = std::min(bits, layout.overflow() - 1);
    if (modifiers.ftz && bits < layout.smallest_normal()) bits = 0;
    if (std::signbit(value)) bits |= layout.sign();
  }
  return type.kind == Kind::kTensorFloat ? bits << 13 : bits;
}

void apply_host_rounding(Instruction& instruction) {
  if (instruction.rounding == Rounding::kNearest) return;
  instruction.inner = instruction.run;
  instruction.run = [](Warp& warp, const Instruction& in, Mask lanes) {
    const int directed = in.rounding == Rounding::kDown ? FE_DOWNWARD : FE_UPWARD;
    std::fesetround(in.rounding == Rounding::kZero ? FE_TOWARDZERO : directed);
    in.inner(warp, in, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

}  // namespace gpusim
