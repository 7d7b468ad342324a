// These do the work of the DenseOps functions of the same names, on the calling thread. A sample's
// matrices are too small for OpenBLAS, whose calls would cost more than their arithmetic.

#pragma once

#include "host/backend/dense_ops.h"

namespace hotrow::cpu {

void dot_pairs(const VectorPairs& of);
void dot_pairs_backward(const VectorPairs& of, const GradientTarget& gradient);

}  // namespace hotrow::cpu
