#pragma once

#include <memory>

#include "transport/host_ring.h"

namespace hotrow::train {

// NCCL if every rank has a GPU of its own, and otherwise the host ring. Every rank must call it.
std::unique_ptr<Collective> join_collective(Device& device, const transport::RingOptions& group);

}  // namespace hotrow::train
