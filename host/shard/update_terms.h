// UpdateTerms say how a job's update rule scales the gradients and rates of one update.

#pragma once

#include "host/rows/optimizer_spec.h"

namespace hotrow {

struct UpdateTerms {
  // These multiply the summed gradients of rows and of whole variables, respectively.
  float sparse_scale = 1;
  float dense_scale = 1;
  double rate_divisor = 1;

  double rate(double given, const OptimizerSpec& optimizer) const {
    return (given == kOwnRate ? optimizer.lr : given) / rate_divisor;
  }
};

}  // namespace hotrow
