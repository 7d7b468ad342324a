// Builds an instruction handler from a function of one lane's operands.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "exec/decoder.h"

namespace gpusim {

template <class T>
T from_bits(u64 bits) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<u32>(bits));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(bits);
  else
    return T(bits);
}

template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<u32>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<u64>(value);
  else
    return u64(value);
}

template <class Body>
[[gnu::always_inline]] inline void for_lanes(Mask lanes, Body body) {
  if (lanes == kAllLanes) {
#pragma GCC ivdep
    for (size_t lane = 0; lane < 32; ++lane) body(lane);
  } else {
    for (u32 lane : LanesOf(lanes)) body(lane);
  }
}

template <class F, class Result, class... Sources, size_t... I>
Handler make_lanewise(Result (F::*)(Sources...) const, std::index_sequence<I...>) {
  return [](Warp& warp, const Instruction& instruction, Mask lanes) {
    u64* out = warp.reg(instruction.op[0]);
    const std::array<const u64*, sizeof...(I)> in = {warp.reg(instruction.op[1 + I])...};
    for_lanes(lanes,
              [&](size_t lane) { out[lane] = to_bits(F()(from_bits<Sources>(in[I][lane])...)); });
  };
}

template <class F, class Result, class... Sources>
constexpr size_t arity(Result (F::*)(Sources...) const) {
  return sizeof...(Sources);
}

// Decodes "op d, a, b, ..." as d = f(a, b, ...). The lambda's parameter types say how to read the
// sources.
template <class F>
void lanewise(Decoder& d, F, Type literal_type = {}) {
  constexpr size_t kSources = arity(&F::operator());
  d.plain_operands(kSources, literal_type);
  d.instruction.run = make_lanewise(&F::operator(), std::make_index_sequence<kSources>());
}

// Calls visit(T()) with the unsigned type as wide as `type`.
template <class Visit>
void with_unsigned(Type type, Visit visit) {
  if (type.bits == 16) visit(u16());
  if (type.bits == 32) visit(u32());
  if (type.bits == 64) visit(u64());
}

// Likewise, but signed if `type` is.
template <class Visit>
void with_integer(Type type, Visit visit) {
  with_unsigned(
      type, [&]<class U>(U) { type.is_signed() ? visit(std::make_signed_t<U>()) : visit(U()); });
}

inline void no_effect(Warp&, const Instruction&, Mask) {}

}  // namespace gpusim
