#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <string>

#include "bench/device_under_test.h"

namespace hotrow::bench {

inline std::uint32_t argument(const benchmark::State& state, std::size_t index) {
  return static_cast<std::uint32_t>(state.range(index));
}

}  // namespace hotrow::bench
