#pragma once

#include "cuda/runtime.h"
#include "host/core/row_operations.h"

namespace hotrow::gpu {

// One thread for each element.
void run(const Queue& queue, const RowOperation& operation);

}  // namespace hotrow::gpu
