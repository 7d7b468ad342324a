#include <map>
#include <numeric>

#include "cuda/table/compaction.cuh"
#include "cuda/table/stored_tables.cuh"

namespace hotrow::gpu {
namespace {

// A table keeps room for this many batches of nothing but new keys, so that the host can queue
// calls that far ahead of the last count it saw. The room is capped, and given up under pressure.
constexpr std::size_t kBatchesOfHeadroom = 4;
constexpr std::size_t kMaxHeadroomBytes = std::size_t{512} << 20;
// Room for keys that have not been counted may take this share of the free memory.
constexpr std::size_t kUncountedRoomShare = 4;

}  // namespace

StoredTables::StoredTables(const Queue& queue, const StoreOptions& options)
    : queue_(queue), options_(options), budgets_(options), states_(queue), replays_(queue) {}

std::size_t StoredTables::free_bytes() const {
  const DeviceGuard guard(queue_.ordinal);
  std::size_t available = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "measure free memory");
  return std::min(available, budgets_.device.remaining());
}

std::uint32_t StoredTables::add(const TableSpec& spec) {
  const DeviceGuard guard(queue_.ordinal);
  queue_.require_not_capturing();
  replays_.make_room(tables_.size() + 1);
  const RecordFormat format = record_format(spec);
  TableMemory memory(queue_, format, options_.salt, budgets_);
  states_.add(first_state(spec));
  tables_.push_back({spec, format, std::move(memory)});
  publish_placements();
  return static_cast<std::uint32_t>(tables_.size() - 1);
}

void StoredTables::replace(std::uint32_t number, const TableSpec& spec) {
  const DeviceGuard guard(queue_.ordinal);
  states_.refresh();
  const RecordFormat format = record_format(spec);
  tables_[number] = {spec, format, TableMemory(queue_, format, options_.salt, budgets_)};
  TableState state = first_state(spec);
  state.unadmitted = states_.last_known(number).unadmitted;
  states_.set(number, state);
  publish_placements();
}

void StoredTables::redeclare(std::uint32_t number, const TableSpec& spec, std::uint64_t steps,
                             std::uint64_t skipped_rows) {
  const DeviceGuard guard(queue_.ordinal);
  states_.refresh();
  TableState state = states_.last_known(number);
  tables_[number].spec = spec;
  state.format = tables_[number].format = record_format(spec);
  state.optimizer = spec.optimizer;
  state.steps = steps;
  state.skipped_rows = skipped_rows;
  states_.set(number, state);
}

void StoredTables::reserve(std::uint32_t number, std::size_t rows, Reservation reservation) {
  const DeviceGuard guard(queue_.ordinal);
  queue_.synchronize();
  const StoredTable& table = tables_[number];
  try {
    // Pinning a whole host tier would outlast a request, and later calls can add to it.
    grow(number,
         table.memory.allocate_for(
             rows, 0,
             reservation == Reservation::kWithSlack ? HostRecords::kNow : HostRecords::kLater));
  } catch (const OutOfMemory& error) {
    throw TableFull(table.spec.name, rows, error.what());
  }
  publish_placements();
}

// No graph can capture a tracked table, so none uses the records that move here or in spill().
void StoredTables::shrink(std::uint32_t table, std::size_t rows) {
  const Phase phase("hotrow shrink");
  const DeviceGuard guard(queue_.ordinal);
  states_.refresh();
  rows = std::max<std::size_t>(rows, states_.last_known(table).size());
  if (states_.last_known(table).rows_used > rows) {
    compact_rows(queue_, ref_of(table), states_.last_known(table));
    states_.refresh();
  }
  tables_[table].memory.shrink(rows);
  publish_placements();
}

void StoredTables::track_changes(std::uint32_t number, bool is_on) {
  StoredTable& table = tables_[number];
  if (!is_on && !table.removed) return;
  const DeviceGuard guard(queue_.ordinal);
  removals_.drain();
  table.removed.reset();
  publish_marks(number, {});
  if (!is_on) return;
  table.removed.emplace(options_.salt);
  extend_marks(number);
}

// The marks take a byte for each row, outside the budget, so that a full shard can still save.
void StoredTables::extend_marks(std::uint32_t number) {
  StoredTable& table = tables_[number];
  if (!table.removed || table.memory.arena_rows() <= table.marks.size()) return;
  Buffer marks;
  try {
    marks = queue_.allocator->allocate(MemoryKind::kWorking, table.memory.arena_rows());
  } catch (const OutOfMemory&) {
    return track_changes(number, false);
  }
  queue_.fill(marks.data(), 0, marks.size());
  queue_.copy(marks.data(), table.marks.data(), table.marks.size());
  publish_marks(number, std::move(marks));
}

void StoredTables::publish_marks(std::uint32_t number, Buffer marks) {
  states_.refresh();
  TableState state = states_.last_known(number);
  state.marks = marks.as<RowMark>();
  states_.set(number, state);
  tables_[number].marks = std::move(marks);
}

RemovalLogRef StoredTables::log_for(const Batch& batch) {
  std::size_t keys = 0;
  for (const Segment& segment : batch.segments())
    keys += tables_[segment.table].removed ? segment.size() : 0;
  return keys == 0 ? RemovalLogRef{} : removals_.with_room_for(keys);
}

void StoredTables::note_removal(const Removal& removal) {
  if (std::optional<RemovedKeys>& removed = tables_[removal.table].removed)
    removed->add(removal.key);
}

void StoredTables::spill(std::size_t bytes) {
  const Phase phase("hotrow spill");
  const DeviceGuard guard(queue_.ordinal);
  queue_.require_not_capturing();
  for (const auto& [table, slab_bytes] : slabs_to_spill(bytes)) {
    if (slab_bytes > budgets_.host.remaining()) return;
    tables_[table].memory.spill();
    publish_gpu_rows(table);
  }
}

std::size_t StoredTables::bytes_to_spill(std::size_t bytes) const {
  std::size_t moved = 0;
  for (const auto& [table, slab_bytes] : slabs_to_spill(bytes)) moved += slab_bytes;
  return moved;
}

TableOccupancy StoredTables::occupancy(std::uint32_t table) const {
  const DeviceGuard guard(queue_.ordinal);
  TableOccupancy own = tables_[table].memory.occupancy(free_bytes());
  own.unadmitted = states_.last_known(table).unadmitted;
  own.pulled_keys = states_.last_known(table).pulled_keys;
  own.gpu_hits = states_.last_known(table).gpu_hits;
  return own;
}

TableState StoredTables::first_state(const TableSpec& spec) const {
  return {.format = record_format(spec),
          .optimizer = spec.optimizer,
          .is_tiered = budgets_.has_host_tier()};
}

TableRef StoredTables::ref_of(std::uint32_t number) const {
  const StoredTable& table = tables_[number];
  return {.index = table.memory.index(),
          .arena = table.memory.arena(),
          .state = states_.on_device(number),
          .number = number,
          .optimizer = table.spec.optimizer.kind,
          .precision = table.format.precision,
          .is_tracked = table.memory.is_tracked()};
}

bool StoredTables::is_gated(const Segment& segment, Purpose purpose) const {
  return purpose.admission == Admission::kApply && tables_[segment.table].spec.admits();
}

std::size_t StoredTables::most_new_keys(const Segment& segment, Purpose purpose) const {
  return is_gated(segment, purpose) ? 0 : purpose.calls * segment.size();
}

std::size_t StoredTables::limit_of(const Segment& segment, Purpose purpose) const {
  return purpose.obeys_limit ? tables_[segment.table].row_limit : kNoRowLimit;
}

// Returns whether every key could be new and still fit, if each table held rows(table) rows.
template <class Rows>
bool StoredTables::would_fit(const Batch& batch, Purpose purpose, const Rows& rows) const {
  return std::ranges::all_of(batch.segments(), [&](const Segment& segment) {
    const std::size_t keys = most_new_keys(segment, purpose);
    return keys == 0 ||
           rows(segment.table) + keys <=
               std::min(tables_[segment.table].memory.capacity(), limit_of(segment, purpose));
  });
}

bool StoredTables::fits_after_waiting(const Batch& batch, Purpose purpose) {
  const auto most = [&](std::uint32_t table) { return states_.row_bound(table); };
  const auto known = [&](std::uint32_t table) { return states_.last_known(table).size(); };
  while (!would_fit(batch, purpose, most)) {
    if (!would_fit(batch, purpose, known) || !states_.await_copy()) return false;
  }
  return true;
}

void StoredTables::grow_for(const Batch& batch, const std::uint32_t* new_keys, Purpose purpose) {
  const std::vector<Segment>& segments = batch.segments();
  const std::size_t headroom = headroom_bytes();
  std::vector<TableMemory::Growth> growths = with_slack([&](double slack) {
    std::vector<TableMemory::Growth> all(segments.size());
    for (std::size_t i = 0; i < segments.size(); ++i) {
      if (is_gated(segments[i], purpose)) continue;
      all[i] =
          allocate_for(segments[i], new_keys[i], limit_of(segments[i], purpose), headroom, slack);
    }
    return all;
  });
  grow_all(batch, std::move(growths));
}

bool StoredTables::make_room_for_all(const Batch& batch, Purpose purpose) try {
  if (fits_after_waiting(batch, purpose)) return true;
  if (memory_limit() != 0) return false;
  const Phase phase("hotrow grow");
  std::size_t bytes = 0;
  std::size_t ids = 0;
  for (const Segment& segment : batch.segments()) {
    const std::size_t rows = states_.row_bound(segment.table) + most_new_keys(segment, purpose);
    if (rows > limit_of(segment, purpose)) return false;
    bytes += tables_[segment.table].memory.bytes_to_hold(rows);
    ids += rows;
  }
  if (bytes > free_bytes() / kUncountedRoomShare || ids > kMaxRows / kUncountedRoomShare)
    return false;
  states_.refresh();
  std::vector<TableMemory::Growth> growths;
  growths.reserve(batch.segments().size());
  for (const Segment& segment : batch.segments())
    growths.push_back(allocate_for(segment, most_new_keys(segment, purpose),
                                   limit_of(segment, purpose), headroom_bytes(), 1));
  grow_all(batch, std::move(growths));
  return true;
} catch (const OutOfMemory&) {
  return false;
}

std::size_t StoredTables::headroom_bytes() const {
  return std::min(kMaxHeadroomBytes, free_bytes() / tables_.size() / 4);
}

void StoredTables::grow_all(const Batch& batch, std::vector<TableMemory::Growth> growths) {
  if (std::ranges::all_of(growths, &TableMemory::Growth::is_empty)) return;
  for (std::size_t i = 0; i < growths.size(); ++i)
    grow(batch.segments()[i].table, std::move(growths[i]));
  publish_placements();
}

void StoredTables::grow(std::uint32_t table, TableMemory::Growth growth) {
  tables_[table].memory.grow(std::move(growth));
  extend_marks(table);
  publish_gpu_rows(table);
}

// Returns slabs whose move would leave `bytes` free, each from the table with most on the device.
std::vector<StoredTables::Slab> StoredTables::slabs_to_spill(std::size_t bytes) const {
  if (!budgets_.has_host_tier()) return {};
  std::multimap<std::size_t, Slab, std::greater<>> by_bytes_held;
  for (std::uint32_t table = 0; table < tables_.size(); ++table) {
    const std::vector<std::size_t> sizes = tables_[table].memory.spillable_slabs();
    std::size_t held = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
    for (const std::size_t size : sizes)
      by_bytes_held.emplace(std::exchange(held, held - size), Slab{table, size});
  }
  std::vector<Slab> chosen;
  std::size_t available = budgets_.device.remaining();
  for (const auto& [held, slab] : by_bytes_held) {
    if (available >= bytes) break;
    available += chosen.emplace_back(slab).bytes;
  }
  return chosen;
}

void StoredTables::publish_gpu_rows(std::uint32_t table) {
  const TableMemory& memory = tables_[table].memory;
  if (!budgets_.has_host_tier() || memory.gpu_rows() == states_.last_known(table).gpu_rows) return;
  states_.refresh();
  TableState state = states_.last_known(table);
  state.gpu_rows = static_cast<std::uint32_t>(memory.gpu_rows());
  states_.set(table, state);
}

void StoredTables::publish_placements() {
  std::vector<Placement> placements;
  for (std::uint32_t number = 0; number < tables_.size(); ++number) {
    const TableMemory& memory = tables_[number].memory;
    placements.push_back({memory.index(), memory.arena(), states_.on_device(number),
                          static_cast<std::uint32_t>(memory.arena_rows()),
                          static_cast<std::uint32_t>(memory.capacity())});
  }
  replays_.publish(placements);
}

TableMemory::Growth StoredTables::allocate_for(const Segment& segment, std::size_t new_keys,
                                               std::size_t limit, std::size_t headroom,
                                               double slack) const {
  const StoredTable& table = tables_[segment.table];
  const std::size_t rows = states_.row_bound(segment.table) + new_keys;
  if (new_keys != 0) require_within_limit(table.spec.name, rows, limit);
  const std::size_t spare =
      std::min({kBatchesOfHeadroom * segment.size(), limit - std::min(limit, rows),
                headroom / (table.format.stride * sizeof(float))});
  try {
    return table.memory.allocate_for(rows + share_of(spare, slack), slack);
  } catch (const OutOfMemory& error) {
    throw TableFull(table.spec.name, rows, error.what());
  }
}

}  // namespace hotrow::gpu
