#pragma once

#include <optional>

#include "cuda/pieces.cuh"
#include "cuda/table_ref.h"

// Ends a reduction in the tables' records: the optimizer runs on each sum while it is in registers.
namespace hotrow::gpu {

// Advances each table's step, then updates its rows. `ids` are those that the plan was made from.
void update_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    const std::uint32_t* ids, float scale);

void assign_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    const std::uint32_t* ids);

// Their part for the tables that are general. With no `scale`, it assigns.
void change_general_records(const DeviceBatch& batch, Plan plan, const CallTables& tables,
                            const std::uint32_t* ids, std::optional<float> scale);

}  // namespace hotrow::gpu
