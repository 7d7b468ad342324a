// The CPU's store splits each table by hash into partitions, which threads work on without locks.

#pragma once

#include <memory>

#include "host/backend/table_store.h"
#include "host/cpu/runtime/thread_pool.h"

namespace hotrow::cpu {

std::unique_ptr<TableStore> make_store(const StoreOptions& options, ThreadPool& threads);

}  // namespace hotrow::cpu
