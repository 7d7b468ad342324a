#pragma once

#include "cuda/runtime/runtime.h"
#include "host/rows/row_operations.h"

namespace hotrow::gpu {

// One thread for each element.
void run(const Queue& queue, const RowOperation& operation);

}  // namespace hotrow::gpu
