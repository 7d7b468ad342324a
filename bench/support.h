#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <string>

#include "host/core/environment.h"

namespace hotrow::bench {

// The device that every suite runs on: $HOTROW_BENCH_DEVICE, or the best there is.
inline std::string device_under_test() {
  const std::string chosen = environment("HOTROW_BENCH_DEVICE");
  return chosen.empty() ? "auto" : chosen;
}

inline std::uint32_t argument(const benchmark::State& state, std::size_t index) {
  return static_cast<std::uint32_t>(state.range(index));
}

}  // namespace hotrow::bench
