// These kernels read and write the Usage of rows. They skip untracked tables and absent keys.

#pragma once

#include <vector>

#include "cuda/table/device_batch.cuh"
#include "cuda/table/table_ref.h"
#include "host/base/buffer_pool.h"

namespace hotrow::gpu {

// A pull in a tiered table also adds to the rows' heat, and to the table's count of hits.
void note_use(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
              bool is_pull);

// Sets pulls[position] to Usage::pulls, or to 0 for a key that is skipped.
void read_pulls(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
                std::uint32_t* pulls);

// Returns the Usage of up to kUsageSamples live rows, spread evenly. Waits for the stream.
std::vector<Usage> sample_usage(const Queue& queue, ArenaRef arena, std::uint32_t rows_used,
                                const BufferPool& pinned);

}  // namespace hotrow::gpu
