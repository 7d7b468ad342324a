// This implements GpuSharing by the driver's virtual memory management. Unlike CUDA's older IPC
// handles, that counts the processes which have a segment, so either may free it or die first.

#pragma once

#include <memory>

#include "cuda/runtime/allocator.h"
#include "host/base/gpu_sharing.h"

namespace hotrow::gpu {

std::shared_ptr<const GpuSharing> make_sharing(int ordinal, const Allocator& allocator);

}  // namespace hotrow::gpu
