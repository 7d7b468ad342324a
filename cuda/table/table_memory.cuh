// A TableMemory owns one table's index and arena. Growing adds chunks to the arena and rebuilds
// only the index. With a host tier, chunks that the device has no room for are in pinned memory.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cuda/runtime/allocator.h"
#include "cuda/table/table_ref.h"
#include "host/backend/table_store.h"

namespace hotrow::gpu {

// A store's tables are charged to these budgets.
struct Budgets {
  explicit Budgets(const StoreOptions& options)
      : device(options.memory_limit), host(options.host_memory) {}

  bool has_host_tier() const { return host.limit() != 0; }

  MemoryBudget device;
  MemoryBudget host;
  // This has no limit, and only counts the bytes of the indexes on the device.
  MemoryBudget indexes{0};
};

// Says whether a growth allocates the host tier's records too, or leaves them to a later one.
enum class HostRecords : bool { kNow, kLater };

class TableMemory {
 public:
  struct Allocation {
    MemoryBudget::Charge charge;
    Buffer buffer;
  };

  // Holds the memory for more rows. Allocating it before using any lets a call that needs more than
  // there is give all of it back.
  struct Growth {
    Allocation buckets;
    // A slab is one allocation of one or more chunks. Those on the device come first.
    std::vector<Allocation> slabs;
    Buffer chunk_table;

    bool is_empty() const { return buckets.buffer.size() == 0 && chunk_table.size() == 0; }
  };

  TableMemory(const Queue& queue, const RecordFormat& format, std::uint64_t salt, Budgets& budgets);

  const IndexRef& index() const { return index_; }
  const ArenaRef& arena() const { return arena_; }
  // A table is tracked if its rows have a Usage.
  bool is_tracked() const { return is_tracked_; }
  // Every row's number is below arena_rows(), and those below gpu_rows() are on the device.
  std::size_t arena_rows() const { return chunks_.size() << arena_.shift; }
  std::size_t gpu_rows() const { return gpu_chunks_ << arena_.shift; }
  std::size_t capacity() const {
    return std::min(arena_rows(), load_.keys_that_fit(index_.bucket_count));
  }

  // Returns the table's bytes, and the rows that would fit with `free_bytes` more of the device.
  TableOccupancy occupancy(std::size_t free_bytes) const;

  // Throws OutOfMemory. `slack` is as in with_slack.
  Growth allocate_for(std::size_t rows, double slack,
                      HostRecords host_records = HostRecords::kNow) const;
  // Waits for the device if there is anything to do.
  void grow(Growth growth);

  // These are as in TableStore. To shrink, the device must be idle, and no row's number may be
  // `rows` or more.
  std::size_t bytes_to_hold(std::size_t rows) const;
  void shrink(std::size_t rows);
  std::size_t bytes_beyond(std::size_t rows) const;

  // Returns the bytes of each slab on the device, in the order that spill() takes them.
  std::vector<std::size_t> spillable_slabs() const;
  // Moves the first of those to the host tier, and waits for the device. Throws OutOfMemory.
  void spill();

 private:
  MemoryBudget& budget_of(MemoryKind kind) const;
  Allocation allocate(MemoryKind kind, std::size_t bytes) const;
  Allocation allocate_index(std::size_t rows, double slack) const;
  std::size_t chunk_bytes() const;
  std::size_t chunks_in(std::span<const Allocation> slabs) const;
  std::size_t room_on_gpu() const;
  std::size_t largest_slab(MemoryKind kind) const;
  std::size_t slab_bytes(MemoryKind kind, std::size_t chunks, std::size_t room, double slack) const;
  void add_slabs(std::vector<Allocation>& slabs, MemoryKind kind, std::size_t chunks,
                 std::size_t room, double slack) const;
  void require_slabs(std::vector<Allocation>& slabs, MemoryKind kind, std::size_t chunks,
                     double slack) const;
  void rebuild_index(Allocation buckets);
  void add_chunks(Growth growth);
  std::span<const Allocation> slabs_beyond(std::size_t rows) const;
  std::size_t record_bytes_beyond(std::size_t rows) const;
  std::uint32_t shrunk_buckets(std::size_t rows) const;

  Queue queue_;
  Budgets* budgets_;
  bool is_tracked_;
  IndexLoad load_;
  Allocation buckets_;
  MemoryBudget::Charge index_charge_;
  IndexRef index_;
  std::vector<Allocation> slabs_;
  std::vector<float*> chunks_;
  std::size_t gpu_chunks_ = 0;
  Buffer chunk_table_;
  ArenaRef arena_;
};

}  // namespace hotrow::gpu
