// A Histogram counts values that are not negative. Bucket i has those up to bounds[i] and above the
// bound before, and one more bucket has the rest.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace hotrow {

struct Histogram {
  std::vector<double> bounds;
  std::vector<std::uint64_t> counts;
  double sum = 0;

  // Its bounds are 0 and then `count` more, which start at `first` and grow by `factor`.
  static Histogram geometric(double first, double factor, int count);

  void add(double value);
  std::uint64_t total() const;
  // Returns the values added since `earlier`, or all of them if that is not an earlier state.
  Histogram since(const Histogram& earlier) const;
  // Returns the first bound that at least that share of the values are within, or else the last
  // bound. Returns nothing if the histogram is empty.
  std::optional<double> quantile(double share) const;
};

}  // namespace hotrow
