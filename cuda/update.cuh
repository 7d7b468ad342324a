#pragma once

#include "cuda/pieces.cuh"
#include "cuda/table_ref.h"

// Ends a reduction in the tables' records: the optimizer runs on each sum while it is in registers.
namespace hotrow::gpu {

// Advances each table's step, then updates its rows. `host_tables` is a copy of `tables`.
void update_records(const DeviceBatch& batch, const Plan& plan, const TableRef* tables,
                    const std::vector<TableRef>& host_tables, float scale);

void assign_records(const DeviceBatch& batch, const Plan& plan, const TableRef* tables);

}  // namespace hotrow::gpu
