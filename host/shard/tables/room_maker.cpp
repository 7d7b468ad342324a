#include "host/shard/tables/room_maker.h"

#include <algorithm>
#include <array>

#include "host/shard/tables/batch_slices.h"
#include "host/shard/tables/eviction_plan.h"

namespace hotrow {
namespace {

// Expiry sweeps that many times in `expiry_steps`.
constexpr std::uint32_t kSweepsPerExpiry = 8;

bool try_reserve(TableStore& store, std::uint32_t table, std::size_t rows) try {
  store.reserve(table, rows, Reservation::kWithSlack);
  return true;
} catch (const OutOfMemory&) {
  return false;
}

}  // namespace

bool RoomMaker::can_free(std::size_t bytes) {
  return plan_shrinking(store_, {.working_bytes = bytes}, list_needs()).has_value();
}

void RoomMaker::free(std::size_t bytes) { free_memory({.working_bytes = bytes}, list_needs()); }

void RoomMaker::free_for_call(std::size_t bytes, const Batch& batch, Admission admission) {
  free_memory({.working_bytes = bytes}, list_needs(count_arrivals(batch, admission)));
}

bool RoomMaker::grow(std::uint32_t table, std::initializer_list<std::size_t> sizes,
                     std::optional<std::uint32_t> spared) {
  std::vector<TableNeed> needs = list_needs();
  std::erase_if(needs, [&](const TableNeed& need) { return need.table == spared; });
  return grow_at_others_cost(table, sizes, std::move(needs));
}

bool RoomMaker::make_room(const Batch& batch, Admission admission, std::uint32_t table,
                          std::vector<std::uint32_t>& takers) {
  const auto take_once = [&] {
    if (std::ranges::count(takers, table) != 0 || !take_from_others(batch, admission, table))
      return false;
    takers.push_back(table);
    return true;
  };
  const auto enlarge = [&] { return grow_into_spare(batch, table) || take_once(); };
  return spare_.recount() || (spare_.is_owed(table) && enlarge()) ||
         evict_for(batch, admission, table) || enlarge();
}

// Counts by table the batch's distinct keys that would get rows. It also notes a use of the rows
// that exist, so that they stay. It works in slices, since the batch may have no scratch yet.
std::vector<std::size_t> RoomMaker::count_arrivals(const Batch& batch, Admission admission) {
  std::vector<std::vector<Key>> absent(tables_.size());
  for_each_slice(
      device_, keys_where(batch, [](std::uint32_t) { return true; }),
      [&](std::uint32_t) { return scratch_.bare_keys(); },
      [&](const Batch& slice) {
        std::ranges::copy(store_.absent_keys(slice).front(),
                          std::back_inserter(absent[slice.segments().front().table]));
      });
  std::vector<std::size_t> arrivals(tables_.size());
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    if (admission == Admission::kApply && tables_[table].sightings) continue;
    std::ranges::sort(absent[table]);
    arrivals[table] = absent[table].size() - std::ranges::unique(absent[table]).size();
  }
  return arrivals;
}

// Lists the needs of the tables that evict, and of those that have arrivals.
std::vector<TableNeed> RoomMaker::list_needs(const std::vector<std::size_t>& arrivals) {
  std::vector<TableNeed> needs;
  for (std::uint32_t table = 0; table < tables_.size(); ++table) {
    const std::size_t arriving = arrivals.empty() ? 0 : arrivals[table];
    if (tables_[table].evicts()) {
      needs.push_back({table, store_.stats(table).rows - count_evictable(table), arriving,
                       spare_.surplus_of(table)});
    } else if (arriving != 0) {
      needs.push_back({table, store_.stats(table).rows, arriving});
    }
  }
  return needs;
}

// Returns false, with no row evicted, if the demand and the needs cannot all be met.
bool RoomMaker::free_memory(MemoryDemand demand, std::span<const TableNeed> needs) {
  const auto passes_limit = [&](const TableNeed& need) {
    return need.arriving != 0 && need.rows() > tables_[need.table].row_limit;
  };
  if (std::ranges::any_of(needs, passes_limit)) return false;
  const std::optional<ShrinkPlan> plan = plan_shrinking(store_, demand, needs);
  if (!plan) return false;
  for (const auto& [need, room] : plan->cuts) {
    if (store_.row_budget().remaining() >= plan->free_bytes) break;
    // A sweep goes by a sample, and so may fall short.
    for (std::size_t rows = 0; (rows = store_.stats(need.table).rows + need.arriving) > room;) {
      if (!evict(need.table, rows - room, least_idle_age())) break;
    }
    store_.shrink(need.table, room);
  }
  store_.spill(demand.working_bytes);
  return true;
}

// Works as grow does, at the cost of the tables in `needs`.
bool RoomMaker::grow_at_others_cost(std::uint32_t table, std::initializer_list<std::size_t> sizes,
                                    std::vector<TableNeed> needs) {
  std::erase_if(needs, [&](const TableNeed& need) { return need.table == table; });
  if (std::ranges::none_of(needs, &TableNeed::surplus)) return false;
  spare_.release();
  const std::size_t before = store_.capacity(table);
  for (const std::size_t rows : sizes) {
    // A table that evicts can make do with the room that it has.
    if (tables_[table].evicts() && rows <= before) continue;
    if (rows > store_.memory_limit() ||
        !free_memory({.table_bytes = store_.bytes_to_hold(table, rows)}, needs)) {
      continue;
    }
    return try_reserve(store_, table, rows) && store_.capacity(table) > before;
  }
  return false;
}

// Gives the table room for the batch's new keys. Returns whether it has grown.
bool RoomMaker::take_from_others(const Batch& batch, Admission admission, std::uint32_t table) {
  const TablePolicy& info = tables_[table];
  const auto could_give = [&](const TablePolicy& other) {
    return &other != &info && other.evicts();
  };
  if (store_.memory_limit() == 0 || std::ranges::none_of(tables_, could_give)) return false;
  // A table that has filled its max_rows needs no memory, however often it evicts.
  if (info.evicts() && store_.capacity(table) >= info.row_limit) return false;
  const std::vector<std::size_t> arrivals = count_arrivals(batch, admission);
  const std::size_t rows = store_.stats(table).rows + arrivals[table];
  const std::size_t least = rows - (info.evicts() ? count_evictable(table) : 0);
  if (least > info.row_limit) return false;
  // Each growth may rebuild the index and shrink other tables, so a large step is tried first.
  return grow_at_others_cost(
      table, {std::min(rows + rows / 4, info.row_limit), std::min(rows, info.row_limit), least},
      list_needs(arrivals));
}

// Gives the table room for the batch's new keys. Returns whether it has grown.
bool RoomMaker::grow_into_spare(const Batch& batch, std::uint32_t table) {
  if (!spare_.release()) return false;
  const std::size_t before = store_.capacity(table);
  const Batch own = keys_where(batch, [&](std::uint32_t each) { return each == table; });
  const std::size_t rows = store_.stats(table).rows + store_.absent_keys(own).front().size();
  if (rows > tables_[table].row_limit) return false;
  // Each growth may rebuild the index, so a large step is tried first.
  return std::ranges::any_of(std::array{rows + rows / 4, rows}, [&](std::size_t wanted) {
    return try_reserve(store_, table, std::min(wanted, tables_[table].row_limit)) &&
           store_.capacity(table) > before;
  });
}

// Sweeps the table that is full, and with it any other that the call would take past its max_rows.
// Returns whether that made room in the first.
bool RoomMaker::evict_for(const Batch& batch, Admission admission, std::uint32_t full_table) {
  const Batch evicting = keys_where(batch, [&](std::uint32_t table) {
    const TablePolicy& info = tables_[table];
    return info.evicts() && (admission == Admission::kBypass || !info.sightings) &&
           (table == full_table || store_.recent_stats(table).rows + batch.size() > info.row_limit);
  });
  std::vector<TableSweep> sweeps;
  bool has_helped = false;
  const std::vector<Survey> surveys = store_.survey(evicting);
  for (std::size_t i = 0; i < surveys.size(); ++i) {
    const std::uint32_t table = evicting.segments()[i].table;
    const TablePolicy& info = tables_[table];
    const std::size_t rows = surveys[i].stats.rows + surveys[i].absent;
    const bool is_full = table == full_table;
    if (rows <= info.row_limit && !is_full) continue;
    const std::size_t room = rows > info.row_limit ? info.row_limit : store_.capacity(table);
    // On the CPU one partition can be full while the table is not.
    const std::size_t needed = rows > room ? rows - room : 1;
    const std::optional<Sweep> sweep =
        plan_eviction(surveys[i], info.spec.policy.eviction, least_idle_age(), needed,
                      needed + room / kSweptShare);
    if (!sweep) continue;
    sweeps.push_back({table, *sweep});
    has_helped |= is_full;
  }
  remove(sweeps, &TableOccupancy::evicted);
  return has_helped;
}

std::uint32_t RoomMaker::least_idle_age() const { return std::max(steps_in_flight_ + 1, kIdleAge); }

Survey RoomMaker::survey(std::uint32_t table) {
  return store_.survey(Batch({without_keys(table)})).front();
}

std::size_t RoomMaker::count_evictable(std::uint32_t table) {
  return count_idle(survey(table), least_idle_age());
}

bool RoomMaker::evict(std::uint32_t table, std::size_t wanted, std::uint32_t least_age) {
  const std::optional<Sweep> sweep =
      plan_eviction(survey(table), tables_[table].spec.policy.eviction, least_age, 1, wanted);
  if (sweep) remove({{table, *sweep}}, &TableOccupancy::evicted);
  return sweep.has_value();
}

void RoomMaker::expire(const std::vector<std::uint32_t>& stepped) {
  std::vector<TableSweep> sweeps;
  bool has_waited = false;
  for (const std::uint32_t table : stepped) {
    TablePolicy& info = tables_[table];
    const std::uint32_t expiry = info.spec.policy.expiry_steps;
    const std::uint32_t period = std::max(1U, expiry / kSweepsPerExpiry);
    if (expiry == 0 || ++info.steps % period != 0) continue;
    if (!std::exchange(has_waited, true)) store_.stats(table);
    info.steps = store_.recent_stats(table).steps;
    // The rows in flight are a step older than when this update began.
    const std::uint32_t oldest_kept = std::max(expiry, steps_in_flight_ + 1);
    if (info.steps % period == 0) sweeps.push_back({table, {info.steps, oldest_kept + 1}});
  }
  remove(sweeps, &TableOccupancy::expired);
}

void RoomMaker::remove(const std::vector<TableSweep>& sweeps,
                       std::uint64_t TableOccupancy::* count) {
  if (sweeps.empty()) return;
  const std::vector<std::uint64_t> removed = store_.remove(sweeps);
  for (std::size_t i = 0; i < sweeps.size(); ++i)
    tables_[sweeps[i].table].counts.*count += removed[i];
}

}  // namespace hotrow
