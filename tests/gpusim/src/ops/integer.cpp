// Integer arithmetic and bit manipulation.
#include <algorithm>

#include "ops/lanewise.h"

namespace gpusim {
namespace {

template <class T>
constexpr u32 kBits = 8 * sizeof(T);

// Holds the full product of two Ts.
template <class T>
using Wide =
    std::conditional_t<sizeof(T) == 8,
                       std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                       std::conditional_t<std::is_signed_v<T>, s64, u64>>;

template <class T>
u64 high_product(T a, T b) {
  return u64(Wide<T>(a) * b >> kBits<T>);
}

u64 low_bits(u32 count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }
s32 saturate(s64 value) { return static_cast<s32>(std::clamp<s64>(value, INT32_MIN, INT32_MAX)); }

// add, sub and mad with the carry flag; `mode` is a set of these. As in the hardware, a - b is
// a + ~b + 1, so the flag means "no borrow". nvcc's 128-bit division relies on that.
enum CarryMode : u8 {
  kCarryIn = 1,
  kCarryOut = 2,
  kSubtract = 4,
  kProductLow = 8,
  kProductHigh = 16
};

template <class T>
void with_carry(Warp& warp, const Instruction& in, Mask lanes) {
  using U = std::make_unsigned_t<T>;
  const Mask implied_carry = (in.mode & kSubtract) != 0 ? kAllLanes : 0;
  const Mask carry_in = (in.mode & kCarryIn) != 0 ? warp.predicate({kCarry}) : implied_carry;
  Mask carry_out = 0;
  for (u32 lane : LanesOf(lanes)) {
    U a = warp.reg(in.op[1])[lane];
    U b = warp.reg(in.op[2])[lane];
    if (in.mode & (kProductLow | kProductHigh)) {
      a = in.mode & kProductHigh ? high_product<T>(a, b) : u64(a) * b;
      b = warp.reg(in.op[3])[lane];
    }
    const Wide<U> result = Wide<U>(a) + U(in.mode & kSubtract ? ~b : b) + (carry_in >> lane & 1);
    warp.reg(in.op[0])[lane] = U(result);
    carry_out |= Mask(result >> kBits<T> & 1) << lane;
  }
  if (in.mode & kCarryOut) warp.set_predicate({kCarry}, lanes, carry_out);
}

bool decode_carry(Decoder& d, Type type, u8 mode, size_t sources) {
  mode |= (d.opcode().ends_with('c') ? kCarryIn : 0) | (d.take("cc") ? kCarryOut : 0);
  if ((mode & (kCarryIn | kCarryOut)) == 0) return false;
  d.instruction.mode = mode;
  d.plain_operands(sources);
  with_integer(type, [&]<class T>(T) { d.instruction.run = with_carry<T>; });
  return true;
}

// Upper bits of a register are ignored by its readers, so many operations need only a 64-bit form.
void add(Decoder& d) {
  if (decode_carry(d, d.take_type(), 0, 2)) return;
  if (d.take("sat"))
    lanewise(d, [](s32 a, s32 b) { return saturate(static_cast<s64>(a) + b); });
  else
    lanewise(d, [](u64 a, u64 b) { return a + b; });
}

void subtract(Decoder& d) {
  if (decode_carry(d, d.take_type(), kSubtract, 2)) return;
  if (d.take("sat"))
    lanewise(d, [](s32 a, s32 b) { return saturate(static_cast<s64>(a) - b); });
  else
    lanewise(d, [](u64 a, u64 b) { return a - b; });
}

enum Part : u8 { kLow, kHigh, kWide };

void multiply(Decoder& d) {
  const int part = d.require_one_of({"lo", "hi", "wide"});
  with_integer(d.take_type(), [&]<class T>(T) {
    if (part == kHigh)
      lanewise(d, [](T a, T b) { return high_product(a, b); });
    else
      lanewise(d, [](T a, T b) { return u64(a) * u64(b); });
  });
}

void multiply_add(Decoder& d) {
  const int part = d.require_one_of({"lo", "hi", "wide"});
  const Type type = d.take_type();
  if (decode_carry(d, type, part == kHigh ? kProductHigh : kProductLow, 3)) return;
  with_integer(type, [&]<class T>(T) {
    if (part == kHigh)
      lanewise(d, [](T a, T b, u64 c) { return high_product(a, b) + c; });
    else
      lanewise(d, [](T a, T b, u64 c) { return u64(a) * u64(b) + c; });
  });
}

template <class T>
u64 product24(T a, T b) {
  return u64(T(u32(a) << 8) >> 8) * u64(T(u32(b) << 8) >> 8);
}

void multiply24(Decoder& d) {
  d.require_one_of({"lo"});
  with_integer(d.take_type(), [&]<class T>(T) {
    if (d.opcode() == "mul24")
      lanewise(d, [](T a, T b) { return product24(a, b); });
    else
      lanewise(d, [](T a, T b, u64 c) { return product24(a, b) + c; });
  });
}

// Division by zero does not trap on a GPU; the result is unspecified.
void divide(Decoder& d) {
  with_integer(d.take_type(), [&]<class T>(T) {
    constexpr bool kSigned = std::is_signed_v<T>;
    if (d.opcode() == "div")
      lanewise(d, [](T a, T b) {
        if (b == 0) return ~u64{0};
        return kSigned && b == T(-1) ? -u64(a) : u64(a / b);
      });
    else
      lanewise(d, [](T a, T b) {
        if (b == 0) return ~u64{0};
        return kSigned && b == T(-1) ? 0 : u64(a % b);
      });
  });
}

void integer_min_or_max(Decoder& d) {
  const bool is_min = d.opcode() == "min";
  const bool relu = d.take("relu");
  with_integer(d.take_type(), [&]<class T>(T) {
    if (is_min && relu)
      lanewise(d, [](s32 a, s32 b) { return std::max(std::min(a, b), 0); });
    else if (relu)
      lanewise(d, [](s32 a, s32 b) { return std::max({a, b, 0}); });
    else if (is_min)
      lanewise(d, [](T a, T b) { return a < b ? a : b; });
    else
      lanewise(d, [](T a, T b) { return a < b ? b : a; });
  });
}

void signed_ops(Decoder& d) {
  const std::string_view op = d.opcode();
  with_integer(d.take_type(), [&]<class T>(T) {
    if (op == "abs")
      lanewise(d, [](T a) { return a > 0 ? u64(a) : -u64(a); });
    else if (op == "sad")
      lanewise(d, [](T a, T b, u64 c) { return c + (a < b ? u64(b) - a : u64(a) - b); });
    else if (op == "shr")
      lanewise(d,
               [](T a, u32 n) { return n < kBits<T> ? T(a >> n) : T(a >> (kBits<T> - 1) >> 1); });
  });
}

template <class F>
void logic(Decoder& d, F) {
  if (d.take_type().kind != Kind::kPredicate) return lanewise(d, F());
  d.instruction.op[0] = d.predicate_destination(d[0]);
  d.instruction.op[1] = d.predicate(d[1]);
  d.instruction.op[2] = d.predicate(d[2]);
  d.instruction.run = [](Warp& warp, const Instruction& in, Mask lanes) {
    warp.set_predicate(in.op[0], lanes, F()(warp.predicate(in.op[1]), warp.predicate(in.op[2])));
  };
}

void invert(Decoder& d) {
  if (d.take_type().kind != Kind::kPredicate) return lanewise(d, [](u64 a) { return ~a; });
  d.instruction.op[0] = d.predicate_destination(d[0]);
  d.instruction.op[1] = d.predicate(d[1]);
  d.instruction.run = [](Warp& warp, const Instruction& in, Mask lanes) {
    warp.set_predicate(in.op[0], lanes, ~warp.predicate(in.op[1]));
  };
}

u64 reverse_bits(u64 x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
  return __builtin_bswap64(x);
}

void bit_counts(Decoder& d) {
  const std::string_view op = d.opcode();
  with_unsigned(d.take_type(), [&]<class T>(T) {
    if (op == "popc") lanewise(d, [](T a) { return std::popcount(a); });
    if (op == "clz") lanewise(d, [](T a) { return std::countl_zero(a); });
    if (op == "brev") lanewise(d, [](T a) { return reverse_bits(a) >> (64 - kBits<T>); });
    if (op == "cnot") lanewise(d, [](T a) { return a == 0; });
  });
}

template <class T>
u32 highest_non_sign_bit(T a) {
  return std::bit_width(u64(std::is_signed_v<T> && s64(a) < 0 ? T(~a) : a)) - 1;
}

void find_bit(Decoder& d) {
  const bool shift_amount = d.take("shiftamt");
  with_integer(d.take_type(), [&]<class T>(T) {
    if (!shift_amount) return lanewise(d, [](T a) { return highest_non_sign_bit(a); });
    lanewise(d, [](T a) {
      const u32 bit = highest_non_sign_bit(a);
      return bit == ~0U ? bit : kBits<T> - 1 - bit;
    });
  });
}

u32 nth_set_bit(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return base < 32 && ((mask >> base & 1) != 0) ? base : ~0U;
  const s32 step = offset > 0 ? 1 : -1;
  for (u32 bit = base; bit < 32; bit += step) {
    if ((mask >> bit & 1) == 0) continue;
    offset -= step;
    if (offset == 0) return bit;
  }
  return ~0U;
}

void extract_field(Decoder& d) {
  with_integer(d.take_type(), [&]<class T>(T) {
    lanewise(d, [](T a, u8 position, u8 length) -> u64 {
      if (length == 0) return 0;
      const u64 field = position < kBits<T> ? u64(a >> position) : u64(a >> (kBits<T> - 1) >> 1);
      const bool negative = std::is_signed_v<T> && field >> std::min(length - 1, 63) & 1;
      return negative ? field | ~low_bits(length) : field & low_bits(length);
    });
  });
}

u64 insert_field(u64 field, u64 into, u8 position, u8 length) {
  if (position >= 64) return into;
  const u64 mask = low_bits(length) << position;
  return (into & ~mask) | (field << position & mask);
}

void funnel_shift(Decoder& d) {
  const bool left = d.require_one_of({"r", "l"}) != 0;
  const bool clamp = d.require_one_of({"wrap", "clamp"}) != 0;
  d.take_type();
  if (left && clamp)
    lanewise(d, [](u32 a, u32 b, u32 n) {
      return (static_cast<u64>(b) << 32 | a) << std::min(n, 32U) >> 32;
    });
  else if (left)
    lanewise(d,
             [](u32 a, u32 b, u32 n) { return (static_cast<u64>(b) << 32 | a) << n % 32 >> 32; });
  else if (clamp)
    lanewise(
        d, [](u32 a, u32 b, u32 n) { return (static_cast<u64>(b) << 32 | a) >> std::min(n, 32U); });
  else
    lanewise(d, [](u32 a, u32 b, u32 n) { return (static_cast<u64>(b) << 32 | a) >> n % 32; });
}

void bit_mask(Decoder& d) {
  d.take_type();
  if (d.require_one_of({"wrap", "clamp"}) != 0)
    lanewise(d, [](u32 from, u32 n) { return low_bits(n) << std::min(from, 32U); });
  else
    lanewise(d, [](u32 from, u32 n) { return low_bits(n % 32) << from % 32; });
}

template <class T>
T extend(u32 a, u32 bits) {
  return bits == 0 ? 0 : T(a << (32 - bits)) >> (32 - bits);
}

void size_extend(Decoder& d) {
  const bool clamp = d.require_one_of({"wrap", "clamp"}) != 0;
  const bool is_signed = d.take_type().is_signed();
  if (clamp && is_signed)
    lanewise(d, [](u32 a, u32 n) { return extend<s32>(a, std::min(n, 32U)); });
  else if (clamp)
    lanewise(d, [](u32 a, u32 n) { return extend<u32>(a, std::min(n, 32U)); });
  else if (is_signed)
    lanewise(d, [](u32 a, u32 n) { return extend<s32>(a, n % 32); });
  else
    lanewise(d, [](u32 a, u32 n) { return extend<u32>(a, n % 32); });
}

u32 permute(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (u32 i = 0; i < 4; ++i, selectors >>= 4) {
    const u8 byte = (static_cast<u64>(b) << 32 | a) >> 8 * (selectors & 7);
    result |= static_cast<u32>(((selectors & 8) != 0) ? static_cast<u8>(static_cast<s8>(byte) >> 7)
                                                      : byte)
              << 8 * i;
  }
  return result;
}

void permute_bytes(Decoder& d) {
  d.take_type();
  if (d.take("f4e"))
    lanewise(d, [](u32 a, u32 b, u32 c) { return (static_cast<u64>(b) << 32 | a) >> 8 * (c & 3); });
  else
    lanewise(d, [](u32 a, u32 b, u32 c) { return permute(a, b, c); });
}

u64 look_up_logic(u64 a, u64 b, u64 c, u32 table) {
  u64 result = 0;
  for (u32 i = 0; i < 8; ++i)
    if ((table >> i & 1) != 0)
      result |= (((i & 4) != 0) ? a : ~a) & (((i & 2) != 0) ? b : ~b) & (((i & 1) != 0) ? c : ~c);
  return result;
}

template <class A, class B>
void dot_product(Decoder& d) {
  lanewise(d, [](u32 a, u32 b, u32 c) {
    for (u32 shift = 0; shift < 32; shift += 8) c += A(a >> shift) * B(b >> shift);
    return c;
  });
}

void dot_product4(Decoder& d) {
  const bool a_signed = d.take_type().is_signed();
  const bool b_signed = d.take_type().is_signed();
  if (a_signed)
    b_signed ? dot_product<s8, s8>(d) : dot_product<s8, u8>(d);
  else
    b_signed ? dot_product<u8, s8>(d) : dot_product<u8, u8>(d);
}

// For operations that do the same whatever their type.
template <class F>
DecodeFunction untyped(F) {
  return [](Decoder& d) {
    d.take_type();
    lanewise(d, F());
  };
}

}  // namespace

void add_integer_ops(OpcodeTable& table) {
  table["add"] = table["addc"] = add;
  table["sub"] = table["subc"] = subtract;
  table["mul"] = multiply;
  table["mad"] = table["madc"] = multiply_add;
  table["mul24"] = table["mad24"] = multiply24;
  table["div"] = table["rem"] = divide;
  table["min"] = table["max"] = integer_min_or_max;
  table["abs"] = table["sad"] = table["shr"] = signed_ops;
  table["neg"] = untyped([](u64 a) { return -a; });
  table["shl"] = untyped(
      [](u64 a, u64 n) { return a << n % 64 & -static_cast<u64>(static_cast<u32>(n) < 64); });
  table["and"] = [](Decoder& d) { logic(d, [](u64 a, u64 b) { return a & b; }); };
  table["or"] = [](Decoder& d) { logic(d, [](u64 a, u64 b) { return a | b; }); };
  table["xor"] = [](Decoder& d) { logic(d, [](u64 a, u64 b) { return a ^ b; }); };
  table["not"] = invert;
  table["popc"] = table["clz"] = table["brev"] = table["cnot"] = bit_counts;
  table["bfind"] = find_bit;
  table["fns"] =
      untyped([](u32 mask, u32 base, s32 offset) { return nth_set_bit(mask, base, offset); });
  table["bfe"] = extract_field;
  table["bfi"] = untyped([](u64 field, u64 into, u8 position, u8 length) {
    return insert_field(field, into, position, length);
  });
  table["shf"] = funnel_shift;
  table["bmsk"] = bit_mask;
  table["szext"] = size_extend;
  table["prmt"] = permute_bytes;
  table["lop3"] =
      untyped([](u64 a, u64 b, u64 c, u32 truth) { return look_up_logic(a, b, c, truth); });
  table["dp4a"] = dot_product4;
}

}  // namespace gpusim
