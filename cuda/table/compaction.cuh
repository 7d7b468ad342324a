// Compaction fills the gaps that erased rows leave in a tracked table with its last records.

#pragma once

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"

namespace hotrow::gpu {

// Queues the moves, which need no extra memory. `state` must be exact.
void compact_rows(const Queue& queue, const TableRef& table, const TableState& state);

}  // namespace hotrow::gpu
