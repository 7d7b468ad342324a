#include "host/base/histogram.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace hotrow {

Histogram Histogram::geometric(double first, double factor, int count) {
  Histogram histogram{{0}, {}};
  for (int i = 0; i < count; ++i) histogram.bounds.push_back(first * std::pow(factor, i));
  histogram.counts.resize(histogram.bounds.size() + 1);
  return histogram;
}

void Histogram::add(double value) {
  ++counts[static_cast<std::size_t>(std::ranges::lower_bound(bounds, value) - bounds.begin())];
  sum += value;
}

std::uint64_t Histogram::total() const {
  return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
}

Histogram Histogram::since(const Histogram& earlier) const {
  Histogram recent = *this;
  if (!std::ranges::equal(counts, earlier.counts, std::greater_equal())) return recent;
  std::ranges::transform(counts, earlier.counts, recent.counts.begin(), std::minus());
  recent.sum -= earlier.sum;
  return recent;
}

std::optional<double> Histogram::quantile(double share) const {
  if (total() == 0 || bounds.empty()) return std::nullopt;
  const double wanted = share * static_cast<double>(total());
  std::uint64_t within = 0;
  for (std::size_t i = 0; i < std::min(bounds.size(), counts.size()); ++i) {
    within += counts[i];
    if (static_cast<double>(within) >= wanted) return bounds[i];
  }
  return bounds.back();
}

}  // namespace hotrow
