// StoredTables owns the tables of a GpuStore, and decides when they grow and by how much.

#pragma once

#include <optional>
#include <vector>

#include "cuda/table/removal_log.cuh"
#include "cuda/table/replays.cuh"
#include "cuda/table/table_memory.cuh"
#include "cuda/table/table_states.h"
#include "cuda/table/tier.cuh"
#include "host/backend/table_store.h"

namespace hotrow::gpu {

struct StoredTable {
  TableSpec spec;
  RecordFormat format;
  TableMemory memory;
  std::size_t row_limit = kNoRowLimit;
  TierBalancer balancer{};
  std::uint32_t refusals_reported = 0;
  // These are set only while changes are tracked. The marks are those of TableState.
  Buffer marks{};
  std::optional<RemovedKeys> removed{};

  bool can_be_captured() const {
    return !memory.is_tracked() && row_limit == kNoRowLimit && !spec.admits();
  }
};

// Says what a call does with its keys. Each value needs the scratch of those before it, and more.
enum class Access : std::uint8_t { kErase, kFind, kInsert, kWrite };

struct Purpose {
  Access access;
  Admission admission = Admission::kBypass;
  bool obeys_limit = true;
  // There must be room for the keys to be new in each of this many calls.
  std::size_t calls = 1;
};

class StoredTables {
 public:
  StoredTables(const Queue& queue, const StoreOptions& options);

  std::size_t size() const { return tables_.size(); }
  StoredTable& operator[](std::uint32_t table) { return tables_[table]; }
  const StoredTable& operator[](std::uint32_t table) const { return tables_[table]; }
  // Returns a view whose ids are the table's row numbers.
  TableRef ref_of(std::uint32_t number) const;

  Budgets& budgets() { return budgets_; }
  TableStates& states() { return states_; }
  Replays& replays() { return replays_; }
  RemovalLog& removals() { return removals_; }
  // Returns the log for a kernel that may erase all of the batch's keys.
  RemovalLogRef log_for(const Batch& batch);

  // These are as in TableStore.
  std::size_t memory_limit() const { return options_.memory_limit + options_.host_memory; }
  std::size_t free_bytes() const;
  std::uint32_t add(const TableSpec& spec);
  void replace(std::uint32_t number, const TableSpec& spec);
  void redeclare(std::uint32_t number, const TableSpec& spec, std::uint64_t steps,
                 std::uint64_t skipped_rows);
  void reserve(std::uint32_t number, std::size_t rows, Reservation reservation);
  void shrink(std::uint32_t table, std::size_t rows);
  void track_changes(std::uint32_t number, bool is_on);
  void spill(std::size_t bytes);
  std::size_t bytes_to_spill(std::size_t bytes) const;
  TableOccupancy occupancy(std::uint32_t table) const;

  // A gated table gives no row to a key that lacks one.
  bool is_gated(const Segment& segment, Purpose purpose) const;
  std::size_t most_new_keys(const Segment& segment, Purpose purpose) const;
  // Returns whether every key could be new and still fit. It waits for the counts of earlier calls
  // only for as long as they could show so.
  bool fits_after_waiting(const Batch& batch, Purpose purpose);
  // Grows all of the batch's tables or none, for that many new keys in each segment. The states
  // must have been refreshed.
  void grow_for(const Batch& batch, const std::uint32_t* new_keys, Purpose purpose);
  // Makes room for every key to be new, without counting them. Returns false, and grows nothing, if
  // that would pass a table's limit or the room could be missed elsewhere, as under a memory limit.
  bool make_room_for_all(const Batch& batch, Purpose purpose);

 private:
  struct Slab {
    std::uint32_t table;
    std::size_t bytes;
  };

  TableState first_state(const TableSpec& spec) const;
  std::size_t limit_of(const Segment& segment, Purpose purpose) const;
  template <class Rows>
  bool would_fit(const Batch& batch, Purpose purpose, const Rows& rows) const;
  std::size_t headroom_bytes() const;
  TableMemory::Growth allocate_for(const Segment& segment, std::size_t new_keys, std::size_t limit,
                                   std::size_t headroom, double slack) const;
  void grow_all(const Batch& batch, std::vector<TableMemory::Growth> growths);
  void grow(std::uint32_t table, TableMemory::Growth growth);
  std::vector<Slab> slabs_to_spill(std::size_t bytes) const;
  void extend_marks(std::uint32_t number);
  void publish_marks(std::uint32_t number, Buffer marks);
  void note_removal(const Removal& removal);
  void publish_gpu_rows(std::uint32_t table);
  void publish_placements();

  Queue queue_;
  StoreOptions options_;
  Budgets budgets_;
  std::vector<StoredTable> tables_;
  TableStates states_;
  Replays replays_;
  RemovalLog removals_{queue_, [this](const Removal& removal) { note_removal(removal); }};
};

}  // namespace hotrow::gpu
