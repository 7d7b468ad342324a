// These kernels update records, running the optimizer on each summed gradient in registers.

#pragma once

#include <array>
#include <optional>

#include "cuda/runtime/vec.cuh"
#include "cuda/table/sum_plan.cuh"
#include "cuda/table/table_ref.h"

namespace hotrow::gpu {

template <int Width>
__device__ Vec<Width> decayed(const StepConstants& step, Vec<Width> gradient,
                              const Vec<Width>& weights) {
  for (int i = 0; i < Width; ++i) gradient[i] = step.decayed(gradient[i], weights[i]);
  return gradient;
}

template <int Width, std::size_t Count>
__device__ std::uint32_t any_non_finite(const std::array<Vec<Width>, Count>& parts) {
  std::uint32_t bad = 0;
  for (const Vec<Width>& part : parts) {
    for (const float value : part.values) bad |= non_finite(value);
  }
  return bad;
}

// Advances each table's step, then updates its rows.
void update_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    float scale);

void assign_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables);

// Does the work of update_records for the 16-bit tables that have tuned kernels.
void update_narrow_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                           float scale);

// Does the work of the first two for the tables that have no tuned kernel. With no `scale`, it
// assigns.
void change_general_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                            std::optional<float> scale);

}  // namespace hotrow::gpu
