// The CPU does a model's dense arithmetic with OpenBLAS and vectorised loops.

#pragma once

#include <memory>

#include "host/backend/dense_ops.h"

namespace hotrow::cpu {

// Limits OpenBLAS to one thread for the whole process: its bits depend on its thread count.
std::unique_ptr<DenseOps> make_dense_ops();

}  // namespace hotrow::cpu
