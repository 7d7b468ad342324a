// Floating-point arithmetic. The .approx operations are computed to full precision.
#include <array>
#include <cmath>
#include <utility>

#include "ops/formats.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

// The general path: any format and any modifiers, computed in double and rounded once more.
void through_double(Warp& warp, const Instruction& in, Mask lanes) {
  const u64* a = warp.reg(in.op[1]);
  const u64* b = warp.reg(in.op[2]);
  const u64* c = warp.reg(in.op[3]);
  for (u32 lane : LanesOf(lanes)) {
    u64 result = 0;
    for (u32 shift = 0; std::cmp_less(shift, in.type.bits * in.type.packed);
         shift += in.type.bits) {
      const auto read = [&](const u64* reg) {
        return to_double(reg[lane] >> shift, in.type, in.ftz);
      };
      result |= from_double(in.compute(read(a), read(b), read(c)), in.type, in) << shift;
    }
    warp.reg(in.op[0])[lane] = result;
  }
}

// The fast path: f32 or f64 in the host's own arithmetic.
template <class T, class F, bool kFlush>
void native(Warp& warp, const Instruction& in, Mask lanes) {
  const auto flush = [](T x) {
    return kFlush && std::fabs(x) < std::numeric_limits<T>::min() ? std::copysign(T(0), x) : x;
  };
  const auto read = [&](u64 bits) { return flush(from_bits<T>(bits)); };
  const u64* a = warp.reg(in.op[1]);
  const u64* b = warp.reg(in.op[2]);
  const u64* c = warp.reg(in.op[3]);
  u64* out = warp.reg(in.op[0]);
  for_lanes(lanes, [&](size_t lane) {
    const T result = flush(F()(read(a[lane]), read(b[lane]), read(c[lane])));
    out[lane] = sizeof(T) == 4 && std::isnan(result) ? 0x7fffffff : to_bits(result);
  });
}

template <class F>
void arithmetic(Decoder& d, size_t sources, F) {
  Instruction& in = d.instruction;
  d.ignore({"approx", "full"});
  d.take_rounding();
  in.ftz = d.take("ftz");
  in.saturate = d.take("sat");
  in.relu = d.take("relu");
  in.type = d.take_type();
  d.plain_operands(sources, in.type);
  for (size_t i = sources + 1; i <= 3; ++i) in.op[i] = d.constant(0);

  if (in.type.kind != Kind::kFloat || in.saturate) {
    in.compute = [](double a, double b, double c) -> double { return F()(a, b, c); };
    in.run = through_double;
  } else {
    in.run = in.ftz ? native<float, F, true> : native<float, F, false>;
    if (in.type.bits == 64) in.run = native<double, F, false>;
    apply_host_rounding(in);
  }
}

template <size_t kSources, class F>
DecodeFunction operation(F) {
  return [](Decoder& d) { arithmetic(d, kSources, F()); };
}

// A NaN loses against a number, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  return std::isnan(a) || b < a || (a == b && std::signbit(b)) ? b : a;
}

template <int kSign>
void min_or_max(Decoder& d) {
  if (d.take("NaN"))
    arithmetic(d, 2, [](auto a, auto b, auto) {
      return std::isnan(a) || std::isnan(b) ? a + b : kSign * minimum(kSign * a, kSign * b);
    });
  else
    arithmetic(d, 2, [](auto a, auto b, auto) { return kSign * minimum(kSign * a, kSign * b); });
}

template <class T>
void test_property(Warp& warp, const Instruction& in, Mask lanes) {
  Mask result = 0;
  for (u32 lane : LanesOf(lanes)) {
    const T x = from_bits<T>(warp.reg(in.op[1])[lane]);
    const bool normal = std::isnormal(x) || x == 0;
    const std::array properties = {std::isfinite(x), std::isinf(x), !std::isnan(x),
                                   std::isnan(x),    normal,        std::isfinite(x) && !normal};
    result |= static_cast<Mask>(properties[in.mode]) << lane;
  }
  warp.set_predicate(in.op[0], lanes, result);
}

void decode_test(Decoder& d) {
  const Type type = d.take_type();
  d.instruction.mode =
      d.require_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  d.instruction.op[0] = d.predicate_destination(d[0]);
  d.instruction.op[1] = d.source(d[1], type);
  d.instruction.run = type.bits == 64 ? test_property<double> : test_property<float>;
}

void copy_sign(Decoder& d) {
  const Type type = d.take_type();
  if (type.bits == 64)
    lanewise(d, [](double a, double b) { return std::copysign(b, a); }, type);
  else
    lanewise(d, [](float a, float b) { return std::copysign(b, a); }, type);
}

}  // namespace

void add_float_ops(OpcodeTable& table) {
  table["add"] = operation<2>([](auto a, auto b, auto) { return a + b; });
  table["sub"] = operation<2>([](auto a, auto b, auto) { return a - b; });
  table["mul"] = operation<2>([](auto a, auto b, auto) { return a * b; });
  table["div"] = operation<2>([](auto a, auto b, auto) { return a / b; });
  table["fma"] = table["mad"] =
      operation<3>([](auto a, auto b, auto c) { return std::fma(a, b, c); });
  table["neg"] = operation<1>([](auto a, auto, auto) { return -a; });
  table["abs"] = operation<1>([](auto a, auto, auto) { return std::fabs(a); });
  table["rcp"] = operation<1>([](auto a, auto, auto) { return 1 / a; });
  table["sqrt"] = operation<1>([](auto a, auto, auto) { return std::sqrt(a); });
  table["rsqrt"] = operation<1>([](double a, auto, auto) { return 1 / std::sqrt(a); });
  table["sin"] = operation<1>([](auto a, auto, auto) { return std::sin(a); });
  table["cos"] = operation<1>([](auto a, auto, auto) { return std::cos(a); });
  table["tanh"] = operation<1>([](auto a, auto, auto) { return std::tanh(a); });
  table["lg2"] = operation<1>([](auto a, auto, auto) { return std::log2(a); });
  table["ex2"] = operation<1>([](auto a, auto, auto) { return std::exp2(a); });
  table["min"] = min_or_max<1>;
  table["max"] = min_or_max<-1>;
  table["copysign"] = copy_sign;
  table["testp"] = decode_test;
}

}  // namespace gpusim
