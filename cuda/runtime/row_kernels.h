// These functions queue the kernels behind Device::apply and Device::copy_values.

#pragma once

#include "cuda/runtime/runtime.h"
#include "host/backend/device.h"

namespace hotrow::gpu {

void run(const Queue& queue, const RowOperation& operation);
void copy_values(const Queue& queue, std::span<const ValueCopy> copies);

}  // namespace hotrow::gpu
