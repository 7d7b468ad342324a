#pragma once

#include <memory>

#include "cuda/runtime/runtime.h"
#include "host/backend/table_store.h"

namespace hotrow::gpu {

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options);

}  // namespace hotrow::gpu
