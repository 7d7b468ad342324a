#pragma once

#include <vector>

#include "cuda/table/device_batch.cuh"
#include "cuda/table/table_ref.h"
#include "host/base/buffer_pool.h"

// Reads and writes the Usage of rows. Tables that are not tracked, and keys with no row, are passed
// over.
namespace hotrow::gpu {

// A pull in a tiered table also adds to the rows' heat, and to the table's count of hits.
void note_use(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
              bool is_pull);

// Sets pulls[position].
void read_pulls(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
                std::uint32_t* pulls);

// Up to kUsageSamples live rows', spread evenly. Waits for the stream.
std::vector<Usage> sample_usage(const Queue& queue, ArenaRef arena, std::uint32_t rows_used,
                                const BufferPool& pinned);

}  // namespace hotrow::gpu
