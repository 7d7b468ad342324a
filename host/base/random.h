// Random draws seeded numbers that, unlike the standard distributions, are the same everywhere.

#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "host/base/random_bits.h"

namespace hotrow {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix(seed)) {}

  std::uint64_t bits() { return mix(state_ += kGoldenRatio); }
  std::uint32_t below(std::uint32_t bound) { return scale_hash(bits(), bound); }
  float uniform(float low = 0, float high = 1) { return low + (high - low) * unit_float(bits()); }
  template <class T>
  void shuffle(std::span<T> values) {
    for (auto left = static_cast<std::uint32_t>(values.size()); left > 1; --left)
      std::swap(values[below(left)], values[left - 1]);
  }
  // Acts as that many draws.
  void skip(std::uint64_t draws) { state_ += draws * kGoldenRatio; }

 private:
  std::uint64_t state_;
};

// Use this for identities and salts, which must differ from run to run.
inline std::uint64_t unpredictable_bits() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

}  // namespace hotrow
