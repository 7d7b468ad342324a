#pragma once

#include "host/rows/optimizer_spec.h"

namespace hotrow {

// What a job's update rule does to the pushes of one update.
struct UpdateTerms {
  // These multiply the sums of the gradients: of rows, and of whole variables.
  float sparse_scale = 1;
  float dense_scale = 1;
  double rate_divisor = 1;

  double rate(double given, const OptimizerSpec& optimizer) const {
    return (given == kOwnRate ? optimizer.lr : given) / rate_divisor;
  }
};

}  // namespace hotrow
