#pragma once

#include <string>

#include "host/base/environment.h"

namespace hotrow::bench {

// The device that every suite runs on: $HOTROW_BENCH_DEVICE, or the best there is.
inline std::string device_under_test() {
  const std::string chosen = environment("HOTROW_BENCH_DEVICE");
  return chosen.empty() ? "auto" : chosen;
}

}  // namespace hotrow::bench
