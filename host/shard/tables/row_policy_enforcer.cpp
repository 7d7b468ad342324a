#include "host/shard/tables/row_policy_enforcer.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/shard/tables/batch_slices.h"

namespace hotrow {
namespace {

// Sightings can have this many ids for each row, and a quarter of the memory at this much each.
constexpr std::size_t kSightingsPerRow = 8;
constexpr std::size_t kSightingBytes = 64;

// Where tables evict, all are promised an equal part of this share of the memory.
constexpr std::size_t kPromisedShare = 8;

}  // namespace

TableSpec sightings_of(const TableSpec& admitting) {
  const RowPolicy policy{.eviction = Eviction::kLeastRecent,
                         .expiry_steps = admitting.policy.expiry_steps};
  return make_table_spec(admitting.name + kSightingsSuffix,
                         {.dim = 1, .initializer = Zeros{}, .policy = policy});
}

RowPolicyEnforcer::RowPolicyEnforcer(Device& device, TableStore& store, std::uint32_t shard_count)
    : device_(device),
      store_(store),
      staging_(device.staging_memory()),
      shard_count_(shard_count),
      scratch_(store.budget()),
      spare_(store),
      room_(device, store, tables_, scratch_, spare_) {}

void RowPolicyEnforcer::configure(std::uint32_t table, const TableSpec& spec,
                                  std::optional<std::uint32_t> sightings) {
  tables_.resize(std::max<std::size_t>(tables_.size(), table + 1));
  TablePolicy& info = tables_[table];
  info.spec = spec;
  info.sightings = sightings;
  info.steps = spec.policy.expiry_steps == 0 ? 0 : store_.stats(table).steps;
  const std::uint64_t most = spec.policy.max_rows;
  set_row_limit(table, most == 0 ? kNoRowLimit : std::max<std::size_t>(1, most / shard_count_));
  share_out_memory();
}

void RowPolicyEnforcer::set_row_limit(std::uint32_t table, std::size_t rows) {
  store_.limit_rows(table, tables_[table].row_limit = rows);
}

void RowPolicyEnforcer::share_out_memory() {
  const auto admitting = static_cast<std::size_t>(std::ranges::count_if(
      tables_, [](const TablePolicy& info) { return info.sightings.has_value(); }));
  const std::size_t memory = store_.memory_limit();
  const bool is_contested =
      tables_.size() > 1 && std::ranges::any_of(tables_, &TablePolicy::evicts);
  std::vector<std::size_t> shares(tables_.size(),
                                  is_contested ? memory / kPromisedShare / tables_.size() : 0);
  for (const TablePolicy& info : tables_) {
    if (!info.sightings) continue;
    const std::size_t by_rows =
        info.row_limit > kMaxRows ? kNoRowLimit : kSightingsPerRow * info.row_limit;
    const std::size_t by_memory =
        memory == 0 ? kNoRowLimit : memory / 4 / kSightingBytes / admitting;
    const std::size_t rows = std::min(by_rows, by_memory);
    set_row_limit(*info.sightings, rows);
    if (memory != 0) shares[*info.sightings] = rows * kSightingBytes;
  }
  spare_.promise(std::move(shares));
}

std::size_t RowPolicyEnforcer::scratch_for(const Batch& batch) const {
  std::size_t bytes = 0;
  for (const Segment& segment : batch.segments())
    bytes += segment.size() * scratch_per_key(record_format(tables_[segment.table].spec));
  return bytes;
}

// Returns what a call needs beyond the scratch that earlier calls have left charged.
std::size_t RowPolicyEnforcer::lacking_scratch(const Batch& batch) const {
  return store_.budget().limit() == 0 ? 0 : scratch_.lacking(scratch_for(batch));
}

bool RowPolicyEnforcer::has_scratch_for(const Batch& batch) const {
  return lacking_scratch(batch) <= store_.budget().remaining();
}

std::size_t RowPolicyEnforcer::keys_in_slice(std::uint32_t table) const {
  const std::size_t per_key = scratch_per_key(record_format(tables_[table].spec));
  return std::max<std::size_t>(1, scratch_.bytes() / per_key);
}

// Takes only memory that no table has, so it evicts nothing.
MemoryBudget::Charge RowPolicyEnforcer::charge_free_scratch(const Batch& batch) {
  const std::size_t lacking = lacking_scratch(batch);
  if (lacking == 0) return {};
  if (lacking > store_.budget().remaining()) spare_.release();
  try {
    return store_.budget().charge(lacking);
  } catch (const OutOfMemory& error) {
    TablePolicy& largest = tables_[std::ranges::max(batch.segments(), {}, &Segment::size).table];
    ++largest.counts.refused_calls;
    throw OutOfMemory(
        fmt::format("a call of {} keys, for {}, needs {} bytes of scratch: {}; "
                    "send fewer keys at once, or raise the memory",
                    batch.size(), largest.spec.title(), scratch_for(batch), error.what()));
  }
}

void RowPolicyEnforcer::require_scratch(const Batch& batch) {
  if (has_scratch_for(batch)) return;
  spare_.release();
  if (has_scratch_for(batch)) return;
  if (!room_.can_free(lacking_scratch(batch))) charge_free_scratch(batch);  // which throws
}

MemoryBudget::Charge RowPolicyEnforcer::charge_scratch(const Batch& batch, Admission admission) {
  if (store_.budget().limit() == 0) return {};
  scratch_.note_call(scratch_for(batch));
  if (!has_scratch_for(batch)) {
    require_scratch(batch);
    if (!has_scratch_for(batch)) room_.free_for_call(lacking_scratch(batch), batch, admission);
  }
  return charge_free_scratch(batch);
}

MemoryBudget::Charge RowPolicyEnforcer::charge(std::size_t bytes) {
  MemoryBudget& budget = store_.budget();
  if (bytes > budget.remaining()) spare_.release();
  if (bytes > budget.remaining()) room_.free(bytes);
  if (bytes > budget.remaining()) scratch_.shrink();
  return budget.charge(bytes);
}

template <class Work>
auto RowPolicyEnforcer::with_room(const Batch& batch, Admission admission, const Work& work) {
  std::vector<std::uint32_t> takers;
  while (true) {
    try {
      spare_.hold();
      return work();
    } catch (const TableFull& full) {
      const std::uint32_t table =
          std::ranges::find(batch.segments(), full.table(), [&](const Segment& segment) {
            return tables_[segment.table].spec.name;
          })->table;
      if (room_.make_room(batch, admission, table, takers) || scratch_.shrink_to_latest_call())
        continue;
      TablePolicy& info = tables_[table];
      ++info.counts.refused_calls;
      if (!info.evicts()) throw;
      throw OutOfMemory(std::string(full.what()) +
                        "; and too few can be evicted, since rows that were used in the last two "
                        "steps, or by one in flight, stay");
    }
  }
}

RowPolicyEnforcer::KeyLists RowPolicyEnforcer::stage(const Lists& lists) const {
  std::size_t total = 0;
  for (const auto& [table, keys] : lists) total += keys.size();
  const Buffer memory = staging_.acquire(total * sizeof(Key));
  Key* next = memory.as<Key>();
  std::vector<Batch::Entry> entries;
  for (const auto& [table, keys] : lists) {
    if (keys.empty()) continue;
    const auto count = static_cast<std::uint32_t>(keys.size());
    entries.push_back({table, 1, packed_feature(next, count, nullptr, 1)});
    next = std::ranges::copy(keys, next).out;
  }
  return {memory, Batch(std::move(entries))};
}

// Counts a sighting of each id that has no row, and gives one to those that have enough.
void RowPolicyEnforcer::admit(const Batch& batch) {
  const Batch admitting =
      keys_where(batch, [&](std::uint32_t table) { return tables_[table].sightings.has_value(); });
  if (admitting.size() == 0) return;
  std::vector<AdmissionRule> rules;
  for (const Segment& segment : admitting.segments()) {
    const TablePolicy& info = tables_[segment.table];
    rules.push_back({info.sightings.value_or(0), info.spec.policy.admission});
  }
  spare_.hold();
  if (store_.try_admit(admitting, rules)) return;

  // A table may have to evict or take memory for these keys, so the host needs their lists.
  Lists sighted;
  for (std::vector<Key>& absent : store_.absent_keys(admitting))
    sighted.emplace_back(rules[sighted.size()].sightings, std::move(absent));
  const KeyLists seen = stage(sighted);
  const std::vector<std::uint32_t> counts =
      with_room(seen.batch, Admission::kBypass, [&] { return store_.enter(seen.batch); });

  Lists admitted;
  Lists forgotten;
  for (const Segment& segment : seen.batch.segments()) {
    const auto info = std::ranges::find(tables_, segment.table, &TablePolicy::sightings);
    const Key* const keys = seen.batch.features_of(segment).front().keys;
    std::vector<Key> passed;
    for (std::uint32_t i = 0; i < segment.size(); ++i) {
      if (counts[segment.begin + i] >= info->spec.policy.admission) passed.push_back(keys[i]);
    }
    info->counts.unadmitted += segment.size() - passed.size();
    forgotten.emplace_back(segment.table, passed);
    admitted.emplace_back(static_cast<std::uint32_t>(info - tables_.begin()), std::move(passed));
  }
  const KeyLists rows = stage(admitted);
  if (rows.batch.size() == 0) return;
  with_room(rows.batch, Admission::kBypass, [&] { return store_.enter(rows.batch); });
  const KeyLists ids = stage(forgotten);
  store_.erase(ids.batch);
  store_.synchronize();  // before those keys' memory is reused
}

void RowPolicyEnforcer::lookup(const Batch& batch, OnMiss on_miss) {
  if (on_miss == OnMiss::kZeros) return read(batch);
  MemoryBudget::Charge scratch = charge_scratch(batch, Admission::kApply);
  admit(batch);
  with_room(batch, Admission::kApply, [&] { store_.lookup(batch, on_miss); });
  scratch_.keep(std::move(scratch));
}

// A read must change nothing, so it is cut to fit the scratch where another call would evict.
void RowPolicyEnforcer::read(const Batch& batch) {
  const auto read_whole = [&](const Batch& whole) {
    const MemoryBudget::Charge scratch = charge_free_scratch(whole);
    store_.lookup(whole, OnMiss::kZeros);
  };
  spare_.hold();
  if (has_scratch_for(batch)) return read_whole(batch);
  for_each_slice(
      device_, batch, [&](std::uint32_t table) { return keys_in_slice(table); }, read_whole);
}

void RowPolicyEnforcer::update(const Batch& batch, float scale) {
  MemoryBudget::Charge scratch = charge_scratch(batch, Admission::kApply);
  with_room(batch, Admission::kApply, [&] { store_.update(batch, scale); });
  scratch_.keep(std::move(scratch));
  // Sightings keep step with their tables.
  std::vector<Batch::Entry> sightings;
  std::vector<std::uint32_t> stepped;
  for (const Segment& segment : batch.segments()) {
    stepped.push_back(segment.table);
    if (const auto table = tables_[segment.table].sightings) {
      sightings.push_back(without_keys(*table));
      stepped.push_back(*table);
    }
  }
  if (!sightings.empty()) store_.update(Batch(sightings), 1);
  room_.expire(stepped);
}

void RowPolicyEnforcer::assign(const Batch& batch) {
  MemoryBudget::Charge scratch = charge_scratch(batch, Admission::kBypass);
  with_room(batch, Admission::kBypass, [&] { store_.assign(batch); });
  scratch_.keep(std::move(scratch));
}

// Erasing is how a full shard gets room, so it goes in slices that fit the scratch.
void RowPolicyEnforcer::erase(const Batch& batch) {
  const std::size_t most = scratch_.bare_keys();
  if (store_.budget().limit() == 0 || batch.size() <= most) return store_.erase(batch);
  for_each_slice(
      device_, batch, [=](std::uint32_t) { return most; },
      [&](const Batch& slice) { store_.erase(slice); });
}

void RowPolicyEnforcer::load(std::uint32_t table, Records records, std::size_t most_rows,
                             std::optional<std::uint32_t> source) {
  const TablePolicy& info = tables_[table];
  if (record_format(info.spec).keeps_usage && records.usage.size() == 0) {
    Usage idle;
    idle.note(store_.stats(table).steps - kIdleAge, false);
    records.usage = staging_.acquire(records.size() * sizeof(SavedUsage));
    std::fill_n(records.usage.as<SavedUsage>(), records.size(), idle.saved());
  }
  spare_.release();
  scratch_.shrink();
  if (!info.evicts()) {
    try {
      return store_.load(table, records);
    } catch (const TableFull&) {
      const std::size_t rows = store_.stats(table).rows + records.size();
      if (!room_.grow(table, {rows + rows / 4, rows}, source)) throw;
    }
    return store_.load(table, records);
  }

  // No step is in flight, so a row of any age may go.
  std::size_t slice = std::max<std::size_t>(1, most_rows / kSweptShare);
  for (std::size_t first = 0; first < records.size();) {
    const std::size_t count = std::min(slice, records.size() - first);
    try {
      store_.load(table, records.slice(first, count));
      first += count;
    } catch (const TableFull&) {
      const std::size_t share = store_.stats(table).rows / kSweptShare + 1;
      if (count <= share && !room_.evict(table, share, 0)) throw;
      slice = std::min(count, share);
    }
    if (const std::size_t rows = store_.stats(table).rows; rows > most_rows)
      room_.evict(table, rows - most_rows, 0);
  }
}

void RowPolicyEnforcer::reserve(std::uint32_t table, std::size_t rows, Reservation reservation) {
  spare_.release();
  rows = std::min(rows, tables_[table].row_limit);
  try {
    store_.reserve(table, rows, reservation);
  } catch (const TableFull&) {
    if (scratch_.shrink()) return reserve(table, rows, reservation);
    if (reservation == Reservation::kExact || !room_.grow(table, {rows})) throw;
  }
}

TableOccupancy RowPolicyEnforcer::occupancy(std::uint32_t table) const {
  const TablePolicy& info = tables_[table];
  TableOccupancy total = store_.occupancy(table);
  if (info.row_limit != kNoRowLimit)
    total.rows_that_fit =
        total.rows_that_fit == 0 ? info.row_limit : std::min(total.rows_that_fit, info.row_limit);
  add_shard(total, info.counts);
  return total;
}

}  // namespace hotrow
