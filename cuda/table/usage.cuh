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

// A UsageSample copies the Usage of up to kUsageSamples of a table's rows, spread evenly.
class UsageSample {
 public:
  // Queues the copy. The table must be using at most `most_rows` of its records by then.
  UsageSample(const Queue& queue, const TableRef& table, std::size_t most_rows,
              const BufferPool& pinned);

  // Returns those that are live, once the stream has run.
  std::vector<Usage> live_rows() const;

 private:
  std::uint32_t count_;
  Buffer samples_;
};

}  // namespace hotrow::gpu
