// Comparisons and selection.
#include <array>

#include "ops/formats.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

// A comparison is the set of outcomes for which it is true.
enum Outcome : u8 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum Combination : u8 { kAnd, kOr, kXor };  // kept in `count`
enum : u8 { kTruth, kComplement, kLeft, kRight, kCombinedWith };

constexpr Lanes kLaneBit = [] {
  Lanes bits{};
  for (u32 lane = 0; lane < 32; ++lane) bits[lane] = 1ULL << lane;
  return bits;
}();

template <class Read>
Mask compare(const Warp& warp, const Instruction& in, Read read) {
  const u64* a = warp.reg(in.op[kLeft]);
  const u64* b = warp.reg(in.op[kRight]);
  u64 less = 0;
  u64 equal = 0;
  u64 greater = 0;
  for (size_t lane = 0; lane < 32; ++lane) {
    const auto x = read(a[lane]);
    const auto y = read(b[lane]);
    less |= kLaneBit[lane] & -u64(x < y);
    equal |= kLaneBit[lane] & -u64(x == y);
    if constexpr (!std::is_integral_v<decltype(x)>) greater |= kLaneBit[lane] & -u64(x > y);
  }
  if constexpr (std::is_integral_v<decltype(read(0))>) greater = ~(less | equal);
  return (in.mode & kLess ? less : 0) | (in.mode & kEqual ? equal : 0) |
         (in.mode & kGreater ? greater : 0) |
         (in.mode & kUnordered ? ~(less | equal | greater) : 0);
}

// Any type and modifiers; `element` selects the half of a packed type.
Mask compare_element(const Warp& warp, const Instruction& in, u32 element) {
  const Type type = in.source_type;
  if (!type.is_integer())
    return compare(warp, in,
                   [&](u64 bits) { return to_double(bits >> element * type.bits, type, in.ftz); });
  return compare(warp, in, [&](u64 bits) {
    return bits << (64 - type.bits) ^ static_cast<u64>(type.is_signed()) << 63;
  });
}

Mask combine(const Warp& warp, const Instruction& in, Mask result) {
  const Mask other = warp.predicate(in.op[kCombinedWith]);
  if (in.count == kAnd) return result & other;
  return in.count == kOr ? result | other : result ^ other;
}

void store_predicates(Warp& warp, const Instruction& in, Mask lanes, Mask first, Mask second) {
  first = combine(warp, in, first);
  second = combine(warp, in, second);
  warp.set_predicate(in.op[kTruth], lanes, first);
  warp.set_predicate(in.op[kComplement], lanes, second);
}

// Integers are compared as s64 with their top bit at the top, which vectorises well.
template <class T>
void set_predicate(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask result = compare(warp, in, [](u64 bits) {
    if constexpr (std::is_integral_v<T>)
      return static_cast<s64>(bits << (64 - 8 * sizeof(T)) ^ u64{std::is_unsigned_v<T>} << 63);
    else
      return from_bits<T>(bits);
  });
  store_predicates(warp, in, lanes, result, ~result);
}

void set_predicate_general(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask result = compare_element(warp, in, 0);
  store_predicates(warp, in, lanes, result,
                   in.source_type.packed == 2 ? compare_element(warp, in, 1) : ~result);
}

void set_register(Warp& warp, const Instruction& in, Mask lanes) {
  const bool packed = in.source_type.packed == 2;
  const Mask low = combine(warp, in, compare_element(warp, in, 0));
  const Mask high = packed ? combine(warp, in, compare_element(warp, in, 1)) : 0;
  const u64 all_ones = packed ? 0xffff : ~0ULL;
  const u64 truth = in.type.is_integer() ? all_ones : from_double(1, in.type, in);
  for (u32 lane : LanesOf(lanes))
    warp.reg(in.op[kTruth])[lane] =
        (((low >> lane & 1) != 0) ? truth : 0) | (((high >> lane & 1) != 0) ? truth << 16 : 0);
}

void decode_comparison(Decoder& d) {
  Instruction& in = d.instruction;
  const std::array<int, 4> unsigned_outcomes = {kLess, kLess | kEqual, kGreater, kGreater | kEqual};
  if (const int i = d.take_one_of({"lo", "ls", "hi", "hs"}); i >= 0)
    in.mode = unsigned_outcomes[i];
  else
    in.mode = 1 + d.require_one_of({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                    "leu", "gtu", "neu", "geu"});
  const int combination = d.take_one_of({"and", "or", "xor"});
  in.count = combination < 0 ? kAnd : combination;
  in.ftz = d.take("ftz");
  in.source_type = d.take_type();
  in.op[kLeft] = d.source(d[1], in.source_type);
  in.op[kRight] = d.source(d[2], in.source_type);
  in.op[kCombinedWith] = combination < 0 ? kTrue : d.predicate(d[3]);
}

void decode_setp(Decoder& d) {
  Instruction& in = d.instruction;
  decode_comparison(d);
  const bool pair = d[0].form == Argument::kList;
  in.op[kTruth] = d.predicate_destination(pair ? d[0].items.front() : d[0]);
  in.op[kComplement] = pair ? d.predicate_destination(d[0].items.back()) : Operand{kDiscarded};
  const Type type = in.source_type;
  if (type.is_integer())
    with_integer(type, [&]<class T>(T) { in.run = set_predicate<T>; });
  else if (type.kind == Kind::kFloat && !in.ftz)
    in.run = type.bits == 32 ? set_predicate<float> : set_predicate<double>;
  else
    in.run = set_predicate_general;
}

void decode_set(Decoder& d) {
  d.instruction.type = d.take_type();
  decode_comparison(d);
  d.instruction.op[kTruth] = d.destination(d[0]);
  d.instruction.run = set_register;
}

void select(Warp& warp, const Instruction& in, Mask lanes) {
  u64* out = warp.reg(in.op[0]);
  const u64* a = warp.reg(in.op[1]);
  const u64* b = warp.reg(in.op[2]);
  const u64 condition = warp.predicate(in.op[3]);
  for_lanes(lanes, [&](size_t lane) {
    const u64 x = a[lane];
    const u64 y = b[lane];
    out[lane] = condition & kLaneBit[lane] ? x : y;
  });
}

void decode_selp(Decoder& d) {
  const Type type = d.take_type();
  Instruction& in = d.instruction;
  in.op[0] = d.destination(d[0]);
  in.op[1] = d.source(d[1], type);
  in.op[2] = d.source(d[2], type);
  in.op[3] = d.predicate(d[3]);
  in.run = select;
}

void decode_slct(Decoder& d) {
  d.take_type();
  if (d.take_type().is_integer())
    lanewise(d, [](u64 a, u64 b, s32 c) { return c >= 0 ? a : b; });
  else
    lanewise(d, [](u64 a, u64 b, float c) { return c >= 0 ? a : b; });
}

}  // namespace

void add_compare_ops(OpcodeTable& table) {
  table["setp"] = decode_setp;
  table["set"] = decode_set;
  table["selp"] = decode_selp;
  table["slct"] = decode_slct;
}

}  // namespace gpusim
