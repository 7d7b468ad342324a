#pragma once

#include <memory>

#include "cuda/runtime.h"
#include "host/core/table_store.h"

namespace hotrow::gpu {

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options);

}  // namespace hotrow::gpu
