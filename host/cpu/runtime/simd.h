// Hot loops are compiled once per instruction set, and chosen at run time. They are plain C++, and
// the compiler may neither reorder nor fuse their arithmetic, so every set gives the same bits.

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace hotrow::cpu {

enum class InstructionSet : std::uint8_t { kBaseline, kAvx2, kAvx512 };

// Returns the best set that the processor has, or the lower one that $HOTROW_ISA names.
InstructionSet instruction_set();

namespace detail {

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw,bmi2,lzcnt"),
  gnu::flatten]] void run_avx512(const Loop& loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx2,bmi2,lzcnt"), gnu::flatten]] void run_avx2(const Loop& loop) {
  loop();
}
#endif

template <class Loop>
[[gnu::flatten]] void run_baseline(const Loop& loop) {
  loop();
}

}  // namespace detail

// Runs `loop`, with all that it calls inlined into a function built for instruction_set().
template <class Loop>
void vectorised(const Loop& loop) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return detail::run_avx512(loop);
  if (instruction_set() == InstructionSet::kAvx2) return detail::run_avx2(loop);
#endif
  detail::run_baseline(loop);
}

// Runs loop(dim). Common dims arrive as constants, which spares short rows their loop overhead.
template <class Loop>
void vectorised_for_dim(std::uint32_t dim, const Loop& loop) {
  const auto run = [&](auto value) { vectorised([&] { loop(value); }); };
  switch (dim) {
    case 1:
      return run(std::integral_constant<std::size_t, 1>{});
    case 16:
      return run(std::integral_constant<std::size_t, 16>{});
    case 32:
      return run(std::integral_constant<std::size_t, 32>{});
    case 64:
      return run(std::integral_constant<std::size_t, 64>{});
    default:
      return run(std::size_t{dim});
  }
}

// Returns `condition ? first : second`, in a way that the compiler cannot turn into a branch.
template <class T>
T* select(bool condition, T* first, T* second) {
  const auto bits = [](T* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  const std::uintptr_t mask = -static_cast<std::uintptr_t>(condition);
  return std::bit_cast<T*>((bits(first) & mask) | (bits(second) & ~mask));
}

// GCC expands a short memcpy into 16-byte moves, whatever the instruction set.
inline void copy_floats(float* to, const float* from, std::size_t count) {
  using Eight
      [[gnu::vector_size(8 * sizeof(float)), gnu::aligned(alignof(float)), gnu::may_alias]] = float;
  std::size_t at = 0;
  for (; at + 8 <= count; at += 8)
    *reinterpret_cast<Eight*>(to + at) = *reinterpret_cast<const Eight*>(from + at);
  for (; at < count; ++at) to[at] = from[at];
}

// A loop prefetches for the key that is this far ahead of the one that it is working on.
inline constexpr std::size_t kPrefetchDistance = 32;

inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  // Otherwise GCC takes a function that only prefetches to have no effect, and drops calls to it.
  asm volatile("");
}

inline void prefetch(const float* row, std::size_t floats) {
  constexpr std::size_t kLineFloats = 16;
  // The processor follows a longer row by itself.
  constexpr std::size_t kMostFloats = 256;
  const auto start = reinterpret_cast<std::uintptr_t>(row);  // which may be null
  for (std::size_t at = 0; at < std::min(floats, kMostFloats); at += kLineFloats)
    prefetch(std::bit_cast<const void*>(start + at * sizeof(float)));
}

}  // namespace hotrow::cpu
