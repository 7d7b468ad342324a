#pragma once

#include <memory>

#include "host/core/router.h"
#include "host/cpu/thread_pool.h"

namespace hotrow::cpu {

std::unique_ptr<Router> make_router(ThreadPool& threads);

}  // namespace hotrow::cpu
