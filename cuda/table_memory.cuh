#pragma once

#include <cstddef>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/table_ref.h"
#include "host/core/memory_budget.h"

namespace hotrow::gpu {

// Owns one table's index and arena. Growing adds chunks to the arena and rebuilds only the index.
class TableMemory {
 public:
  TableMemory(const Queue& queue, const RecordFormat& format, std::uint64_t salt,
              MemoryBudget& budget);

  const IndexRef& index() const { return index_; }
  const ArenaRef& arena() const { return arena_; }
  // Every row's number is below this.
  std::size_t arena_rows() const { return chunks_.size() << arena_.shift; }
  std::size_t capacity() const {
    return std::min(arena_rows(), keys_that_fit(index_.bucket_count));
  }

  // Makes room for `rows` in all, or throws OutOfMemory and keeps every row. Waits for the device.
  void reserve(std::size_t rows);

 private:
  struct Allocation {
    MemoryBudget::Charge charge;
    Buffer buffer;
  };

  Allocation allocate(std::size_t bytes) const;
  void rebuild_index(std::uint32_t bucket_count);
  void add_chunks(std::size_t count);

  Queue queue_;
  MemoryBudget* budget_;
  Allocation buckets_;
  IndexRef index_;
  std::vector<Allocation> slabs_;  // each is several chunks
  std::vector<float*> chunks_;
  Buffer chunk_table_;
  ArenaRef arena_;
};

}  // namespace hotrow::gpu
