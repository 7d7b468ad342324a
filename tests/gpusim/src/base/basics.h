// Integer aliases, diagnostics and the seeded random generator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace gpusim {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
std::string demangle(const std::string& symbol);

// Print "gpusim: message" on stderr; `fatal` then aborts.
void report(const std::string& message);
[[noreturn]] void fatal(const std::string& message);

constexpr u64 align_up(u64 value, u64 alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

inline u64 to_address(const void* pointer) { return reinterpret_cast<u64>(pointer); }

// Fresh memory repeats 0x7ff5: a NaN in every float format, and neither 0 nor -1 as an integer.
constexpr u64 kPoison = 0x7ff57ff57ff57ff5;
void poison(void* memory, size_t bytes);

// SplitMix64.
class Random {
 public:
  explicit Random(u64 seed) : state_(seed) {}

  u64 next() {
    u64 z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  u32 below(u32 bound) { return (next() >> 32) * bound >> 32; }
  bool one_in(u32 n) { return below(n) == 0; }

 private:
  u64 state_;
};

}  // namespace gpusim
