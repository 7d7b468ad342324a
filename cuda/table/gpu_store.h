// The GPU's TableStore keeps a shard's tables in device memory, and in any host tier.

#pragma once

#include <memory>

#include "cuda/runtime/runtime.h"
#include "host/backend/table_store.h"

namespace hotrow::gpu {

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options);

}  // namespace hotrow::gpu
