// A RoomMaker frees room on a shard. It evicts and expires rows, and moves memory from the tables
// that evict to whatever needs it. They give in proportion to what they can spare, and each keeps
// its promised share and the rows that may be in flight.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "host/backend/device.h"
#include "host/shard/tables/scratch_charge.h"
#include "host/shard/tables/shrink_plan.h"
#include "host/shard/tables/spare_memory.h"

namespace hotrow {

// A sweep reads the whole table's usage, so it frees this share more than is needed.
inline constexpr std::size_t kSweptShare = 16;
// A row is idle from this age, so those used in this step or the one before are not.
inline constexpr std::uint32_t kIdleAge = 2;

// A TablePolicy is a table's policy as one shard applies it, with counts of what it has done there.
struct TablePolicy {
  TableSpec spec;
  std::optional<std::uint32_t> sightings{};
  std::size_t row_limit = kNoRowLimit;
  // This count runs ahead of the store's if a GPU has refused a call.
  std::uint64_t steps = 0;
  // Only the fields that count events are used.
  TableOccupancy counts{};

  bool evicts() const { return spec.policy.eviction != Eviction::kNone; }
};

class RoomMaker {
 public:
  // All of the arguments must outlive it. `tables` is by table number.
  RoomMaker(Device& device, TableStore& store, std::vector<TablePolicy>& tables,
            const ScratchCharge& scratch, SpareMemory& spare)
      : device_(device), store_(store), tables_(tables), scratch_(scratch), spare_(spare) {}

  // Rows that were used within that many steps may be in flight, and stay. So do the last step's.
  void protect(std::uint64_t steps) {
    steps_in_flight_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(steps, kMaxExpirySteps));
  }

  // These are for memory that is not a table's. They evict nothing if the bytes plainly cannot be
  // freed. The last keeps the rows that a call names, and leaves room for its new keys.
  bool can_free(std::size_t bytes);
  void free(std::size_t bytes);
  void free_for_call(std::size_t bytes, const Batch& batch, Admission admission);

  // Gives a table room for the first of `sizes`, in rows, that the tables other than `spared` can
  // free the memory for. Returns whether it has grown.
  bool grow(std::uint32_t table, std::initializer_list<std::size_t> sizes,
            std::optional<std::uint32_t> spared = std::nullopt);
  // Helps a table that a call has found full, and returns whether the call should be tried again.
  // `takers` lists the tables that have taken others' memory during this call. Each does so only
  // once, so that two cannot pass the same memory back and forth.
  bool make_room(const Batch& batch, Admission admission, std::uint32_t table,
                 std::vector<std::uint32_t>& takers);

  // Removes about `wanted` rows. Returns false if none may go.
  bool evict(std::uint32_t table, std::size_t wanted, std::uint32_t least_age);
  // Call it for the tables that have just taken a step.
  void expire(const std::vector<std::uint32_t>& stepped);

 private:
  std::vector<std::size_t> count_arrivals(const Batch& batch, Admission admission);
  std::vector<TableNeed> list_needs(const std::vector<std::size_t>& arrivals = {});
  bool free_memory(MemoryDemand demand, std::span<const TableNeed> needs);
  bool grow_at_others_cost(std::uint32_t table, std::initializer_list<std::size_t> sizes,
                           std::vector<TableNeed> needs);
  bool take_from_others(const Batch& batch, Admission admission, std::uint32_t table);

  bool evict_for(const Batch& batch, Admission admission, std::uint32_t full_table);
  bool grow_into_spare(const Batch& batch, std::uint32_t table);
  std::uint32_t least_idle_age() const;
  Survey survey(std::uint32_t table);
  std::size_t count_evictable(std::uint32_t table);
  void remove(const std::vector<TableSweep>& sweeps, std::uint64_t TableOccupancy::* count);

  Device& device_;
  TableStore& store_;
  std::vector<TablePolicy>& tables_;
  const ScratchCharge& scratch_;
  SpareMemory& spare_;
  std::uint32_t steps_in_flight_ = 0;
};

}  // namespace hotrow
