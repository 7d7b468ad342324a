// The RowPolicyEnforcer decides which ids have rows: it runs a store's operations under each
// table's RowPolicy and the memory limit, alike on every back end. Tables that evict give memory to
// whatever needs it, but never to a read or a request that plainly cannot fit. Not thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "host/backend/device.h"
#include "host/shard/tables/room_maker.h"
#include "host/shard/tables/scratch_charge.h"
#include "host/shard/tables/spare_memory.h"

namespace hotrow {

// Returns the spec of the table that counts how often the ids of an admitting table have been seen.
// Its rows are those ids, so it is saved, expired and evicted like any other.
TableSpec sightings_of(const TableSpec& admitting);

class RowPolicyEnforcer {
 public:
  RowPolicyEnforcer(Device& device, TableStore& store, std::uint32_t shard_count);
  RowPolicyEnforcer(const RowPolicyEnforcer&) = delete;
  RowPolicyEnforcer& operator=(const RowPolicyEnforcer&) = delete;

  // Call it whenever a table gets a spec or a step count. `sightings` is for one that admits.
  void configure(std::uint32_t table, const TableSpec& spec,
                 std::optional<std::uint32_t> sightings);

  // Rows that were used within that many steps may be in flight, and stay. So do the last step's.
  void protect(std::uint64_t steps) { room_.protect(steps); }

  // Takes bytes of the store's budget for a variable. Throws OutOfMemory.
  MemoryBudget::Charge charge(std::size_t bytes);

  // These two look only at how many keys a call has, so the batch need not point to any. The first
  // says whether its scratch fits as things are. The second throws OutOfMemory if not even evicting
  // could make it fit, and evicts nothing.
  bool has_scratch_for(const Batch& batch) const;
  void require_scratch(const Batch& batch);
  // Returns how many keys of a table fit in the scratch that is always kept, or 1 if none does.
  std::size_t keys_in_slice(std::uint32_t table) const;

  // These wrap TableStore's. One that throws may have noted uses and evicted, but changed no row.
  void lookup(const Batch& batch, OnMiss on_miss);
  void update(const Batch& batch, float scale);
  void assign(const Batch& batch);
  void erase(const Batch& batch);
  // Rows that come with no usage count as old. A table that evicts keeps at most `most_rows`. If
  // the records are copied from a `source` table, that one loses no row to make room for them.
  void load(std::uint32_t table, Records records, std::size_t most_rows = kNoRowLimit,
            std::optional<std::uint32_t> source = std::nullopt);
  // A Reservation::kExact is only an estimate, so no table evicts for it.
  void reserve(std::uint32_t table, std::size_t rows,
               Reservation reservation = Reservation::kWithSlack);

  TableOccupancy occupancy(std::uint32_t table) const;

 private:
  // Keys by table, in memory that the device can read.
  struct KeyLists {
    Buffer memory;
    Batch batch;
  };
  using Lists = std::vector<std::pair<std::uint32_t, std::vector<Key>>>;

  void set_row_limit(std::uint32_t table, std::size_t rows);
  void share_out_memory();
  std::size_t scratch_for(const Batch& batch) const;
  std::size_t lacking_scratch(const Batch& batch) const;
  MemoryBudget::Charge charge_free_scratch(const Batch& batch);
  MemoryBudget::Charge charge_scratch(const Batch& batch, Admission admission);
  void read(const Batch& batch);

  template <class Work>
  auto with_room(const Batch& batch, Admission admission, const Work& work);
  void admit(const Batch& batch);

  KeyLists stage(const Lists& lists) const;

  Device& device_;
  TableStore& store_;
  BufferPool staging_;
  std::uint32_t shard_count_;
  std::vector<TablePolicy> tables_;  // by number
  ScratchCharge scratch_;
  SpareMemory spare_;
  RoomMaker room_;
};

}  // namespace hotrow
