// These functions queue the kernels behind Device::apply, Device::narrow and Device::widen.

#pragma once

#include "cuda/runtime/runtime.h"
#include "host/rows/row_operations.h"
#include "hotrow/types.h"

namespace hotrow::gpu {

void run(const Queue& queue, const RowOperation& operation);
void narrow(const Queue& queue, std::uint16_t* to, const float* from, std::size_t count,
            Precision precision);
void widen(const Queue& queue, float* to, const std::uint16_t* from, std::size_t count,
           Precision precision);

}  // namespace hotrow::gpu
