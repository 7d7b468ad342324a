#pragma once

#include <cstddef>
#include <string>

namespace hotrow {

// Sums arrays across the workers of a job.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual std::string name() const = 0;

  // Gives every rank the same bits in `sum`, ordered on its device's queue. Both arrays are in the
  // device's memory and do not overlap, so a failure leaves `values` whole. Throws if a peer fails
  // or the timeout passes, after which the collective cannot be used.
  virtual void allreduce(const float* values, float* sum, std::size_t count) = 0;
};

}  // namespace hotrow
