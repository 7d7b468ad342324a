// These helpers are for the benchmarks that time whole calls.

#pragma once

#include <algorithm>
#include <vector>

#include "host/base/deadline.h"

namespace hotrow::bench {

template <class Work>
double seconds_for(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return seconds_since(start);
}

// There must be some values, and `share` must be less than 1.
inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size()))];
}

inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

}  // namespace hotrow::bench
