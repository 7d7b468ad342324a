// The GPU's Router finds a batch's distinct keys and packs them into a payload for each shard.

#pragma once

#include <memory>

#include "cuda/runtime/runtime.h"
#include "host/backend/router.h"

namespace hotrow::gpu {

std::unique_ptr<Router> make_router(const Queue& queue);

}  // namespace hotrow::gpu
