#pragma once

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"

namespace hotrow::gpu {

// Queues moving a tracked table's last records into the places of erased ones, so that its rows are
// numbered from 0 with no gap. It needs no memory. `state` must be exact.
void compact_rows(const Queue& queue, const TableRef& table, const TableState& state);

}  // namespace hotrow::gpu
