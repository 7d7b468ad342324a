#pragma once

#include <memory>

#include "cuda/runtime/runtime.h"
#include "host/backend/router.h"

namespace hotrow::gpu {

std::unique_ptr<Router> make_router(const Queue& queue);

}  // namespace hotrow::gpu
