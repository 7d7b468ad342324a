#include "host/shard/tables/row_policy_enforcer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "host/shard/tables/batch_slices.h"
#include "host/shard/tables/eviction_plan.h"

namespace hotrow {
namespace {

// A sweep reads the whole table's usage, so it frees this share more than is needed.
constexpr std::size_t kSweptShare = 16;
// Expiry sweeps that many times in `expiry_steps`.
constexpr std::uint32_t kSweepsPerExpiry = 8;

// Sightings can have this many ids for each row, and a quarter of the memory at this much each.
constexpr std::size_t kSightingsPerRow = 8;
constexpr std::size_t kSightingBytes = 64;

// Where tables evict, all are promised an equal part of this share of the memory.
constexpr std::size_t kPromisedShare = 8;
// A row is idle from this age, so those used in this step or the one before are not.
constexpr std::uint32_t kIdleAge = 2;

// Tables leave this share of the limit alone, so that a full shard can read without evicting.
constexpr std::size_t kScratchShare = 16;
constexpr std::size_t kScratchPerKey = 192;
// Scratch beyond that share goes back to the tables once this many calls in a row have needed less
// than half of it.
constexpr std::uint32_t kCallsToKeepScratch = 64;

// Returns how many keys a call that moves no rows may have within that much scratch.
std::size_t bare_keys_within(std::size_t bytes) {
  return std::max<std::size_t>(bytes / kScratchPerKey, 1024);
}

// Returns the keys of the tables that pass the test, with no bags or rows.
template <class Test>
Batch keys_where(const Batch& batch, const Test& passes) {
  std::vector<Batch::Entry> entries;
  for (const Segment& segment : batch.segments()) {
    if (!passes(segment.table)) continue;
    for (const Feature& feature : batch.features_of(segment))
      entries.push_back(
          {segment.table, 1, packed_feature(feature.keys, feature.key_count, nullptr, 1)});
  }
  return Batch(std::move(entries));
}

Batch::Entry without_keys(std::uint32_t table) {
  return {table, 1, packed_feature(nullptr, 0, nullptr, 1)};
}

bool try_reserve(TableStore& store, std::uint32_t table, std::size_t rows) try {
  store.reserve(table, rows, Reservation::kWithSlack);
  return true;
} catch (const OutOfMemory&) {
  return false;
}

}  // namespace

std::size_t scratch_per_key(const RecordFormat& format) {
  return kScratchPerKey + 3 * sizeof(float) * format.dim +
         (format.is_narrow() ? sizeof(float) * format.floats : 0);
}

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
      scratch_(store.budget().charge(store.budget().limit() / kScratchShare)),
      spare_(store) {}

void RowPolicyEnforcer::configure(std::uint32_t table, const TableSpec& spec,
                                  std::optional<std::uint32_t> sightings) {
  tables_.resize(std::max<std::size_t>(tables_.size(), table + 1));
  TableInfo& info = tables_[table];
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
      tables_, [](const TableInfo& info) { return info.sightings.has_value(); }));
  const std::size_t memory = store_.memory_limit();
  const bool is_contested = tables_.size() > 1 && std::ranges::any_of(tables_, &TableInfo::evicts);
  std::vector<std::size_t> shares(tables_.size(),
                                  is_contested ? memory / kPromisedShare / tables_.size() : 0);
  for (const TableInfo& info : tables_) {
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
  if (store_.budget().limit() == 0) return 0;
  return std::max(scratch_for(batch), scratch_.bytes()) - scratch_.bytes();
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
    TableInfo& largest = tables_[std::ranges::max(batch.segments(), {}, &Segment::size).table];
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
  if (!plan_shrinking(store_, {.working_bytes = lacking_scratch(batch)}, list_needs()))
    charge_free_scratch(batch);  // which throws
}

// Returns whether that has freed any of the budget.
bool RowPolicyEnforcer::shrink_scratch(std::size_t needed) {
  const std::size_t kept = std::max(needed, store_.budget().limit() / kScratchShare);
  if (scratch_.bytes() <= kept) return false;
  scratch_ = {};
  scratch_ = store_.budget().charge(kept);
  return true;
}

MemoryBudget::Charge RowPolicyEnforcer::charge_scratch(const Batch& batch, Admission admission) {
  if (store_.budget().limit() == 0) return {};
  scratch_in_use_ = scratch_for(batch);
  small_calls_ = 2 * scratch_in_use_ < scratch_.bytes() ? small_calls_ + 1 : 0;
  if (small_calls_ >= kCallsToKeepScratch) shrink_scratch(scratch_in_use_);
  if (!has_scratch_for(batch)) {
    require_scratch(batch);
    if (!has_scratch_for(batch))
      free_memory({.working_bytes = lacking_scratch(batch)},
                  list_needs(count_arrivals(batch, admission)));
  }
  return charge_free_scratch(batch);
}

MemoryBudget::Charge RowPolicyEnforcer::charge(std::size_t bytes) {
  MemoryBudget& budget = store_.budget();
  if (bytes > budget.remaining()) spare_.release();
  if (bytes > budget.remaining()) free_memory({.working_bytes = bytes}, list_needs());
  if (bytes > budget.remaining()) shrink_scratch(0);
  return budget.charge(bytes);
}

// Counts by table the batch's distinct keys that would get rows. It also notes a use of the rows
// that exist, so that they stay. It works in slices, since the batch may have no scratch yet.
std::vector<std::size_t> RowPolicyEnforcer::count_arrivals(const Batch& batch,
                                                           Admission admission) {
  std::vector<std::vector<Key>> absent(tables_.size());
  for_each_slice(
      device_, keys_where(batch, [](std::uint32_t) { return true; }),
      [&](std::uint32_t) { return bare_keys_within(scratch_.bytes()); },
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
std::vector<TableNeed> RowPolicyEnforcer::list_needs(const std::vector<std::size_t>& arrivals) {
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
bool RowPolicyEnforcer::free_memory(MemoryDemand demand, std::span<const TableNeed> needs) {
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

// Gives a table room for the first of `sizes`, in rows, that other tables can free the memory for.
// Returns whether it has grown.
bool RowPolicyEnforcer::grow_at_others_cost(std::uint32_t table,
                                            std::initializer_list<std::size_t> sizes,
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
bool RowPolicyEnforcer::take_from_others(const Batch& batch, Admission admission,
                                         std::uint32_t table) {
  const TableInfo& info = tables_[table];
  const auto could_give = [&](const TableInfo& other) { return &other != &info && other.evicts(); };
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

template <class Work>
auto RowPolicyEnforcer::with_room(const Batch& batch, Admission admission, const Work& work) {
  std::vector<std::uint32_t> takers;
  // A table takes memory only once, so that two cannot pass the same memory back and forth.
  const auto take_once = [&](std::uint32_t table) {
    if (std::ranges::count(takers, table) != 0 || !take_from_others(batch, admission, table))
      return false;
    takers.push_back(table);
    return true;
  };
  while (true) {
    try {
      spare_.hold();
      return work();
    } catch (const TableFull& full) {
      const std::uint32_t table =
          std::ranges::find(batch.segments(), full.table(), [&](const Segment& segment) {
            return tables_[segment.table].spec.name;
          })->table;
      const auto grow = [&] { return grow_into_spare(batch, table) || take_once(table); };
      if (spare_.recount() || (spare_.is_owed(table) && grow()) ||
          evict_for(batch, admission, full.table()) || grow() || shrink_scratch(scratch_in_use_)) {
        continue;
      }
      TableInfo& info = tables_[table];
      ++info.counts.refused_calls;
      if (!info.evicts()) throw;
      throw OutOfMemory(std::string(full.what()) +
                        "; and too few can be evicted, since rows that were used in the last two "
                        "steps, or by one in flight, stay");
    }
  }
}

// Gives the table room for the batch's new keys. Returns whether it has grown.
bool RowPolicyEnforcer::grow_into_spare(const Batch& batch, std::uint32_t table) {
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
bool RowPolicyEnforcer::evict_for(const Batch& batch, Admission admission,
                                  const std::string& full_table) {
  const Batch evicting = keys_where(batch, [&](std::uint32_t table) {
    const TableInfo& info = tables_[table];
    return info.evicts() && (admission == Admission::kBypass || !info.sightings) &&
           (info.spec.name == full_table ||
            store_.recent_stats(table).rows + batch.size() > info.row_limit);
  });
  std::vector<TableSweep> sweeps;
  bool has_helped = false;
  const std::vector<Survey> surveys = store_.survey(evicting);
  for (std::size_t i = 0; i < surveys.size(); ++i) {
    const std::uint32_t table = evicting.segments()[i].table;
    const TableInfo& info = tables_[table];
    const std::size_t rows = surveys[i].stats.rows + surveys[i].absent;
    const bool is_full = info.spec.name == full_table;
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

std::uint32_t RowPolicyEnforcer::least_idle_age() const {
  return std::max(steps_in_flight_ + 1, kIdleAge);
}

Survey RowPolicyEnforcer::survey(std::uint32_t table) {
  return store_.survey(Batch({without_keys(table)})).front();
}

std::size_t RowPolicyEnforcer::count_evictable(std::uint32_t table) {
  return count_idle(survey(table), least_idle_age());
}

// Removes about `wanted` rows. Returns false if none may go.
bool RowPolicyEnforcer::evict(std::uint32_t table, std::size_t wanted, std::uint32_t least_age) {
  const std::optional<Sweep> sweep =
      plan_eviction(survey(table), tables_[table].spec.policy.eviction, least_age, 1, wanted);
  if (sweep) remove({{table, *sweep}}, &TableOccupancy::evicted);
  return sweep.has_value();
}

// Call it for the tables that have just taken a step.
void RowPolicyEnforcer::expire(const std::vector<std::uint32_t>& stepped) {
  std::vector<TableSweep> sweeps;
  bool has_waited = false;
  for (const std::uint32_t table : stepped) {
    TableInfo& info = tables_[table];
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

void RowPolicyEnforcer::remove(const std::vector<TableSweep>& sweeps,
                               std::uint64_t TableOccupancy::* count) {
  if (sweeps.empty()) return;
  const std::vector<std::uint64_t> removed = store_.remove(sweeps);
  for (std::size_t i = 0; i < sweeps.size(); ++i)
    tables_[sweeps[i].table].counts.*count += removed[i];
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
    const TableInfo& info = tables_[segment.table];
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
    const auto info = std::ranges::find(tables_, segment.table, &TableInfo::sightings);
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
  scratch_.add(std::move(scratch));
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
  scratch_.add(std::move(scratch));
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
  expire(stepped);
}

void RowPolicyEnforcer::assign(const Batch& batch) {
  MemoryBudget::Charge scratch = charge_scratch(batch, Admission::kBypass);
  with_room(batch, Admission::kBypass, [&] { store_.assign(batch); });
  scratch_.add(std::move(scratch));
}

// Erasing is how a full shard gets room, so it goes in slices that fit the scratch.
void RowPolicyEnforcer::erase(const Batch& batch) {
  const std::size_t most = bare_keys_within(scratch_.bytes());
  if (store_.budget().limit() == 0 || batch.size() <= most) return store_.erase(batch);
  for_each_slice(
      device_, batch, [=](std::uint32_t) { return most; },
      [&](const Batch& slice) { store_.erase(slice); });
}

void RowPolicyEnforcer::load(std::uint32_t table, Records records, std::size_t most_rows,
                             std::optional<std::uint32_t> source) {
  const TableInfo& info = tables_[table];
  if (record_format(info.spec).keeps_usage && records.usage.size() == 0) {
    Usage idle;
    idle.note(store_.stats(table).steps - kIdleAge, false);
    records.usage = staging_.acquire(records.size() * sizeof(SavedUsage));
    std::fill_n(records.usage.as<SavedUsage>(), records.size(), idle.saved());
  }
  spare_.release();
  shrink_scratch(0);
  if (!info.evicts()) {
    try {
      return store_.load(table, records);
    } catch (const TableFull&) {
      std::vector<TableNeed> needs = list_needs();
      std::erase_if(needs, [&](const TableNeed& need) { return need.table == source; });
      const std::size_t rows = store_.stats(table).rows + records.size();
      if (!grow_at_others_cost(table, {rows + rows / 4, rows}, std::move(needs))) throw;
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
      if (count <= share && !evict(table, share, 0)) throw;
      slice = std::min(count, share);
    }
    if (const std::size_t rows = store_.stats(table).rows; rows > most_rows)
      evict(table, rows - most_rows, 0);
  }
}

void RowPolicyEnforcer::reserve(std::uint32_t table, std::size_t rows, Reservation reservation) {
  spare_.release();
  rows = std::min(rows, tables_[table].row_limit);
  try {
    store_.reserve(table, rows, reservation);
  } catch (const TableFull&) {
    if (shrink_scratch(0)) return reserve(table, rows, reservation);
    if (reservation == Reservation::kExact || !grow_at_others_cost(table, {rows}, list_needs()))
      throw;
  }
}

TableOccupancy RowPolicyEnforcer::occupancy(std::uint32_t table) const {
  const TableInfo& info = tables_[table];
  TableOccupancy total = store_.occupancy(table);
  if (info.row_limit != kNoRowLimit)
    total.rows_that_fit =
        total.rows_that_fit == 0 ? info.row_limit : std::min(total.rows_that_fit, info.row_limit);
  add_shard(total, info.counts);
  return total;
}

}  // namespace hotrow
