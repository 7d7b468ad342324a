// atom and red.
#include <algorithm>
#include <array>
#include <cstring>

#include "exec/grid.h"
#include "ops/access.h"
#include "ops/formats.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

using Combine = u64 (*)(u64 old, u64 b, u64 c);
constexpr u32 kResult = 0, kOperand = 4, kSwapValue = 8;  // positions in Instruction::op

// Lanes take their turns starting from a random one. `apply` says whether memory changed.
template <class Apply>
void for_each_atomic(Warp& warp, const Instruction& in, Mask lanes, Apply apply) {
  Pointers pointers;
  locate(warp, in, lanes, Access::kAtomic, pointers);
  const Mask upper = lanes & kAllLanes << warp.grid.random.below(32);
  bool changed = false;
  for (Mask part : {upper, lanes & ~upper})
    for (u32 lane : LanesOf(part)) changed |= apply(lane, pointers[lane]);
  const u32 lane = first_lane(lanes);
  if (changed)
    ++warp.grid.progress;
  else
    warp.on_poll(in, to_address(pointers[lane]) * 31 + warp.reg(in.op[kResult])[lane]);
}

// Uses a host atomic, because host threads may be updating pinned memory meanwhile.
template <class T>
void atomic(Warp& warp, const Instruction& in, Mask lanes) {
  for_each_atomic(warp, in, lanes, [&](u32 lane, u8* pointer) {
    bool changed = false;
    for (u32 i = 0; i < in.count; ++i) {
      T* target = reinterpret_cast<T*>(pointer) + i;
      const T b = warp.reg(in.op[kOperand + i])[lane];
      const T c = warp.reg(in.op[kSwapValue])[lane];
      T old = __atomic_load_n(target, __ATOMIC_ACQUIRE);
      T next;
      do next = in.combine(old, b, c);
      while (next != old && !__atomic_compare_exchange_n(target, &old, next, true, __ATOMIC_ACQ_REL,
                                                         __ATOMIC_ACQUIRE));
      warp.reg(in.op[kResult + i])[lane] = old;
      changed |= next != old;
    }
    return changed;
  });
}

template <bool kCompare>
void exchange128(Warp& warp, const Instruction& in, Mask lanes) {
  using Pair = std::array<u64, 2>;
  for_each_atomic(warp, in, lanes, [&](u32 lane, u8* pointer) {
    const auto operand = [&](u32 first) {
      return Pair{warp.reg(in.op[first])[lane], warp.reg(in.op[first + 1])[lane]};
    };
    Pair old;
    std::memcpy(&old, pointer, sizeof old);
    Pair next = operand(kOperand);
    if (kCompare) next = old == next ? operand(kSwapValue) : old;
    if (next != old) std::memcpy(pointer, &next, sizeof next);
    for (u32 i = 0; i < 2; ++i) warp.reg(in.op[kResult + i])[lane] = old[i];
    return next != old;
  });
}

// f32 addition in global memory flushes subnormals.
template <bool kFlush>
u64 add_float(u64 old, u64 b, u64) {
  const auto flush = [](u64 bits) {
    return kFlush && !(bits & 0x7f800000) ? bits & 0x80000000 : bits;
  };
  return flush(to_bits(from_bits<float>(flush(old)) + from_bits<float>(flush(b))));
}

template <Kind kKind>
u64 add_halves(u64 old, u64 b, u64) {
  static const Instruction no_modifiers;
  const Type type{kKind, 16};
  const auto sum = [&](u32 shift) {
    return from_double(to_double(old >> shift, type) + to_double(b >> shift, type), type,
                       no_modifiers)
           << shift;
  };
  return sum(0) | sum(16);
}

Combine addition(const Instruction& in) {
  if (in.type.kind == Kind::kHalf) return add_halves<Kind::kHalf>;
  if (in.type.kind == Kind::kBFloat) return add_halves<Kind::kBFloat>;
  if (in.type.is_integer()) return [](u64 old, u64 b, u64) { return old + b; };
  if (in.type.bits == 32) return in.space == Space::kShared ? add_float<false> : add_float<true>;
  return [](u64 old, u64 b, u64) { return to_bits(from_bits<double>(old) + from_bits<double>(b)); };
}

Combine take_integer_operation(Decoder& d) {
  if (d.take("and")) return [](u64 old, u64 b, u64) { return old & b; };
  if (d.take("or")) return [](u64 old, u64 b, u64) { return old | b; };
  if (d.take("xor")) return [](u64 old, u64 b, u64) { return old ^ b; };
  if (d.take("inc")) return [](u64 old, u64 b, u64) { return old >= b ? 0 : old + 1; };
  if (d.take("dec")) return [](u64 old, u64 b, u64) { return old == 0 || old > b ? b : old - 1; };
  const bool is_max = d.require_one_of({"min", "max"}) != 0;
  if (!d.instruction.type.is_integer()) Decoder::reject("floating-point min or max");
  Combine combine = nullptr;
  with_integer(d.instruction.type, [&]<class T>(T) {
    if (is_max)
      combine = [](u64 old, u64 b, u64) { return T(old) < T(b) ? b : old; };
    else
      combine = [](u64 old, u64 b, u64) { return T(b) < T(old) ? b : old; };
  });
  return combine;
}

void decode_atomic(Decoder& d) {
  Instruction& in = d.instruction;
  in.space = take_space(d);
  take_memory_modifiers(d);
  d.ignore({"noftz"});
  take_vector_type(d);
  if (in.count > kOperand) Decoder::reject("vector length");
  const bool returns = d.opcode() == "atom";
  const bool compares = d.take("cas");
  const bool exchanges = d.take("exch");
  if (returns) data_operands(d, d[0], kResult, true);
  d.address_operand(d[static_cast<size_t>(returns)]);
  data_operands(d, d[static_cast<int>(returns) + 1], kOperand, false);
  if (compares) data_operands(d, d[3], kSwapValue, false);

  if (compares)
    in.combine = [](u64 old, u64 b, u64 c) { return old == b ? c : old; };
  else if (exchanges)
    in.combine = [](u64, u64 b, u64) { return b; };
  else
    in.combine = d.take("add") ? addition(in) : take_integer_operation(d);

  if (in.bytes == 16 && (compares || exchanges))
    in.run = compares ? exchange128<true> : exchange128<false>;
  else
    with_unsigned({Kind::kBits, static_cast<u8>(8 * in.type.bytes())},
                  [&]<class T>(T) { in.run = atomic<T>; });
}

}  // namespace

void add_atomic_ops(OpcodeTable& table) { table["atom"] = table["red"] = decode_atomic; }

}  // namespace gpusim
