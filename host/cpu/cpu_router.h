// The CPU's router finds a batch's distinct keys and writes them into a payload for each shard.

#pragma once

#include <memory>

#include "host/backend/router.h"
#include "host/cpu/runtime/thread_pool.h"

namespace hotrow::cpu {

std::unique_ptr<Router> make_router(ThreadPool& threads);

}  // namespace hotrow::cpu
