#pragma once

#include <memory>

#include "cuda/runtime.h"
#include "host/core/router.h"

namespace hotrow::gpu {

std::unique_ptr<Router> make_router(const Queue& queue);

}  // namespace hotrow::gpu
