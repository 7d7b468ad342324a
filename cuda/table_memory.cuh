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
  struct Allocation {
    MemoryBudget::Charge charge;
    Buffer buffer;
  };

  // The memory for more rows. Taking it apart from using it lets a call that needs more than there
  // is give all of it back.
  struct Growth {
    Allocation buckets;
    Allocation slab;
    Buffer chunk_table;
  };

  TableMemory(const Queue& queue, const RecordFormat& format, std::uint64_t salt,
              MemoryBudget& budget);

  const IndexRef& index() const { return index_; }
  const ArenaRef& arena() const { return arena_; }
  // Every row's number is below this.
  std::size_t arena_rows() const { return chunks_.size() << arena_.shift; }
  std::size_t capacity() const {
    return std::min(arena_rows(), keys_that_fit(index_.bucket_count));
  }

  std::size_t bytes() const { return buckets_.buffer.size() + chunks_.size() * chunk_bytes(); }

  // Throws OutOfMemory. `slack` is as in with_slack.
  Growth allocate_for(std::size_t rows, double slack) const;
  // Waits for the device if there is anything to do.
  void grow(Growth growth);

 private:
  Allocation allocate(std::size_t bytes) const;
  std::size_t chunk_bytes() const;
  void rebuild_index(Allocation buckets);
  void add_chunks(Allocation slab, Buffer chunk_table);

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
