#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace hotrow {

// Counts values that are not negative. Bucket i has those up to bounds[i] and above the bound
// before, and one more bucket has the rest.
struct Histogram {
  std::vector<double> bounds;
  std::vector<std::uint64_t> counts;
  double sum = 0;

  // With that many bounds, from `first` on, each `factor` times the last; and before them, 0.
  static Histogram geometric(double first, double factor, int count);

  void add(double value);
  std::uint64_t total() const;
  // The values added since it was `earlier`. All of them, if it never was.
  Histogram since(const Histogram& earlier) const;
  // A bound that at least that share of the values are within, or the last bound if none is.
  // Nothing if it is empty.
  std::optional<double> quantile(double share) const;
};

}  // namespace hotrow
