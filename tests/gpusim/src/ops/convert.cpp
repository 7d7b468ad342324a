// cvt: conversions between integer and floating-point types.
#include <algorithm>
#include <cmath>

#include "ops/formats.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

// Sign- or zero-extends a value of an integer type to 64 bits.
u64 extend(u64 bits, Type type) {
  const u32 spare = 64 - type.bits;
  return type.is_signed() ? static_cast<u64>(static_cast<s64>(bits << spare) >> spare)
                          : bits << spare >> spare;
}

__int128 integer_value(u64 bits, Type type) {
  return type.is_signed() ? static_cast<__int128>(static_cast<s64>(extend(bits, type)))
                          : extend(bits, type);
}

u64 clamp_to(__int128 value, Type type) {
  const __int128 limit = static_cast<__int128>(1)
                         << (type.bits - static_cast<int>(type.is_signed()));
  return std::clamp(value, type.is_signed() ? -limit : 0, limit - 1);
}

double round_to_integer(double x, Rounding rounding) {
  switch (rounding) {
    case Rounding::kZero:
      return std::trunc(x);
    case Rounding::kDown:
      return std::floor(x);
    case Rounding::kUp:
      return std::ceil(x);
    default:
      return std::nearbyint(x);
  }
}

template <auto kConvert>
void convert(Warp& warp, const Instruction& in, Mask lanes) {
  u64* out = warp.reg(in.op[0]);
  const u64* source = warp.reg(in.op[1]);
  for (u32 lane : LanesOf(lanes)) out[lane] = kConvert(source[lane], in);
}

u64 saturate_integer(u64 bits, const Instruction& in) {
  return clamp_to(integer_value(bits, in.source_type), in.type);
}

u64 integer_to_narrow_float(u64 bits, const Instruction& in) {
  return from_double(static_cast<double>(integer_value(bits, in.source_type)), in.type, in);
}

u64 float_to_integer(u64 bits, const Instruction& in) {
  const double x = round_to_integer(to_double(bits, in.source_type, in.ftz), in.rounding);
  if (std::isnan(x))
    return in.source_type.bits == 64 || in.type.bits == 64 ? 1ULL << (in.type.bits - 1) : 0;
  return clamp_to(std::fabs(x) < 0x1p62 ? static_cast<s64>(x)
                                        : static_cast<__int128>(std::clamp(x, -0x1p65, 0x1p65)),
                  in.type);
}

// `mode` says whether to round to an integral value.
u64 float_to_float(u64 bits, const Instruction& in) {
  u64 result = 0;
  for (u32 i = 0; i < in.source_type.packed; ++i) {
    const double x = to_double(bits >> i * in.source_type.bits, in.source_type,
                               in.ftz && in.source_type.bits == 32);
    result |= from_double(in.mode != 0 ? round_to_integer(x, in.rounding) : x, in.type, in)
              << i * in.type.bits;
  }
  return result;
}

void convert_pair(Warp& warp, const Instruction& in, Mask lanes) {
  for (u32 lane : LanesOf(lanes))
    warp.reg(in.op[0])[lane] = float_to_float(warp.reg(in.op[1])[lane], in) << in.type.bits |
                               float_to_float(warp.reg(in.op[2])[lane], in);
}

template <class Visit>
void with_any_integer(Type type, Visit visit) {
  if (type.bits != 8) return with_integer(type, visit);
  if (type.is_signed()) return visit(s8{0});
  visit(u8{0});
}

void decode_from_integer(Decoder& d) {
  Instruction& in = d.instruction;
  if (in.type.is_integer() && in.saturate) {
    in.run = convert<saturate_integer>;
  } else if (in.type.is_integer()) {
    const bool widens = in.source_type.bits < in.type.bits;
    with_any_integer(widens ? in.source_type : in.type,
                     [&]<class T>(T) { lanewise(d, [](T a) { return a; }); });
  } else if (in.type.kind == Kind::kFloat && !in.saturate) {
    with_any_integer(in.source_type, [&]<class T>(T) {
      if (in.type.bits == 32)
        lanewise(d, [](T a) { return float(a); });
      else
        lanewise(d, [](T a) { return double(a); });
    });
    apply_host_rounding(in);
  } else {
    in.run = convert<integer_to_narrow_float>;
  }
}

void decode_convert(Decoder& d) {
  Instruction& in = d.instruction;
  in.type = d.take_type();
  in.source_type = d.take_type();
  d.take_rounding();
  if (d.take("rna")) in.rounding = Rounding::kAway;
  if (const int mode = d.take_one_of({"rni", "rzi", "rmi", "rpi"}); mode >= 0)
    in.rounding = Rounding(mode), in.mode = 1U;
  in.ftz = d.take("ftz") &&
           (in.type.is_integer() || in.type.kind == Kind::kFloat);  // never applies to halves
  in.saturate = d.take("sat");
  in.relu = d.take("relu");
  in.finite = d.take("satfinite");

  const bool packs = in.type.packed > in.source_type.packed;
  d.plain_operands(packs ? 2 : 1, in.source_type);
  if (in.source_type.is_integer())
    decode_from_integer(d);
  else if (in.type.is_integer())
    in.run = convert<float_to_integer>;
  else
    in.run = packs ? convert_pair : convert<float_to_float>;
}

}  // namespace

void add_convert_ops(OpcodeTable& table) { table["cvt"] = decode_convert; }

}  // namespace gpusim
