#pragma once

#include <span>

#include "host/backend/batch.h"
#include "host/cpu/runtime/thread_pool.h"

namespace hotrow::cpu {

// Copies or pools into every feature of the batch. sources[position] is the row of the key there.
void gather(const Batch& batch, std::span<const float* const> sources, ThreadPool& threads);

// The same for one table, on this thread, with its positions counted from 0.
void gather(const Batch& batch, const Segment& segment, std::span<const float* const> sources);

// A source for keys that have no row.
const float* zero_row();

}  // namespace hotrow::cpu
