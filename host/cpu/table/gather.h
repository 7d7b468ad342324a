// Gathering copies or pools the rows that were found for a batch's keys into its matrices.

#pragma once

#include <span>

#include "host/backend/batch.h"
#include "host/cpu/runtime/thread_pool.h"

namespace hotrow::cpu {

// Fills every feature of the batch. sources[position] is the row of the key at that position.
void gather(const Batch& batch, std::span<const float* const> sources, ThreadPool& threads);

// Does the same for one table, on this thread, with its positions counted from 0.
void gather(const Batch& batch, const Segment& segment, std::span<const float* const> sources);

// Returns the source for keys that have no row.
const float* zero_row();

}  // namespace hotrow::cpu
