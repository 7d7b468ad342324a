#include <string>

#include "cuda/runtime/allocator.h"
#include "cuda/table/admission.cuh"
#include "cuda/table/gather.cuh"
#include "cuda/table/gpu_store.h"
#include "cuda/table/index.cuh"
#include "cuda/table/last_pull.cuh"
#include "cuda/table/ranking.cuh"
#include "cuda/table/records.cuh"
#include "cuda/table/stored_tables.cuh"
#include "cuda/table/update.cuh"
#include "cuda/table/usage.cuh"
#include "host/base/peak_use.h"

namespace hotrow::gpu {
namespace {

// A replayed pull and its push each check for room.
constexpr std::size_t kCallsInReplay = 2;

class GpuStore final : public TableStore {
 public:
  GpuStore(const Queue& queue, const StoreOptions& options)
      : queue_(queue), tables_(queue, options) {}

  // A graph may still be running on any stream. Only an embedded client's store can be captured, so
  // no peer depends on this wait.
  ~GpuStore() override {
    if (!replays_.are_possible()) return;
    const DeviceGuard guard(queue_.ordinal, std::nothrow);
    warn_on_failure(cudaDeviceSynchronize(), "finish replayed graphs");
  }

  MemoryBudget& budget() override { return budgets_.device; }
  MemoryBudget& row_budget() override {
    return budgets_.has_host_tier() ? budgets_.host : budgets_.device;
  }
  std::size_t memory_limit() const override { return tables_.memory_limit(); }
  std::size_t free_bytes() const override { return tables_.free_bytes(); }

  std::uint32_t add_table(const TableSpec& spec) override { return tables_.add(spec); }
  void replace_table(std::uint32_t table, const TableSpec& spec) override {
    last_pull_.forget();
    tables_.replace(table, spec);
  }
  void redeclare(std::uint32_t table, const TableSpec& spec, std::uint64_t steps,
                 std::uint64_t skipped_rows) override {
    tables_.redeclare(table, spec, steps, skipped_rows);
  }

  void reserve(std::uint32_t table, std::size_t rows, Reservation reservation) override {
    tables_.reserve(table, rows, reservation);
  }
  void shrink(std::uint32_t table, std::size_t rows) override { tables_.shrink(table, rows); }
  void spill(std::size_t bytes) override { tables_.spill(bytes); }
  std::size_t bytes_to_spill(std::size_t bytes) const override {
    return tables_.bytes_to_spill(bytes);
  }

  std::size_t bytes_to_hold(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].memory.bytes_to_hold(rows);
  }

  std::size_t bytes_beyond(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].memory.bytes_beyond(rows);
  }

  void limit_rows(std::uint32_t table, std::size_t rows) override {
    tables_[table].row_limit = rows;
  }

  void lookup(const Batch& batch, OnMiss on_miss) override {
    const Phase phase("hotrow lookup");
    const bool is_pull = on_miss == OnMiss::kInsert;
    run(batch, {is_pull ? Access::kInsert : Access::kFind, Admission{is_pull}},
        [&](const Call& call) {
          if (is_pull) {
            give_rows(call, true);
          } else {
            find_keys(call.batch, call.tables.on_device, call.ids);
          }
          const auto is_general = &TableRef::is_general;
          if (!std::ranges::all_of(call.tables.on_host, is_general))
            gather(call.batch, call.ids, call.tables.on_device);
          if (std::ranges::any_of(call.tables.on_host, is_general))
            gather(call.batch, call.ids, reinterpret_cast<GeneralTableRef*>(call.tables.on_device));
        });
    if (is_pull && budgets_.has_host_tier()) rebalance(batch);
  }

  void update(const Batch& batch, float scale) override {
    const Phase phase("hotrow update");
    run(batch, {Access::kWrite, Admission::kApply}, [&](const Call& call) {
      update_records(call.batch, plan(call, Repeats::kSum), call.tables, scale);
    });
  }

  void assign(const Batch& batch) override {
    const Phase phase("hotrow assign");
    run(batch, {Access::kWrite}, [&](const Call& call) {
      assign_records(call.batch, plan(call, Repeats::kKeepLast), call.tables);
    });
  }

  void erase(const Batch& batch) override {
    const Phase phase("hotrow erase");
    run(batch, {Access::kErase}, [&](const Call& call) {
      erase_keys(call.batch, call.tables.on_device, tables_.log_for(batch));
    });
  }

  bool prepare_replay(const Batch& batch) override {
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    const auto can_be_captured = [&](const Segment& segment) {
      return tables_[segment.table].can_be_captured();
    };
    if (memory_limit() != 0 || !std::ranges::all_of(batch.segments(), can_be_captured))
      return false;
    states_.poll();
    report_refusals();
    states_.start_copy();  // It shows what the last replay has left.
    if (!tables_.make_room_for_all(batch, {.access = Access::kWrite, .calls = kCallsInReplay}))
      return false;
    for (const Segment& segment : batch.segments()) states_.expect(segment.table, segment.size());
    return true;
  }

  bool try_admit(const Batch& batch, std::span<const AdmissionRule> rules) override {
    const Phase phase("hotrow admit");
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    std::vector<std::uint32_t> tables;
    std::vector<std::uint32_t> sightings;
    std::vector<Batch::Entry> entries;
    for (const Segment& segment : batch.segments()) {
      tables.push_back(segment.table);
      sightings.push_back(rules[sightings.size()].sightings);
      for (const std::uint32_t table : {tables.back(), sightings.back()})
        entries.push_back({table, 1, packed_feature(nullptr, segment.size(), nullptr, 1)});
    }
    const Batch both(std::move(entries));
    states_.poll();
    report_refusals();
    if (!tables_.make_room_for_all(both, {Access::kInsert})) return false;
    last_pull_.forget();
    const auto [on_device, table_refs, sighting_refs, placed_rules] =
        DeviceBatch::make(queue_, batch, upload_, gated_refs(tables), gated_refs(sightings),
                          std::vector(rules.begin(), rules.end()));
    for (const Segment& segment : both.segments()) states_.expect(segment.table, segment.size());
    admitter_.admit_keys(on_device, {table_refs, sighting_refs, placed_rules},
                         ids_.reserve<std::uint32_t>(queue_, batch.size()),
                         claims_.reserve<Claim>(queue_, batch.size()), tables_.log_for(both));
    return true;
  }

  void track_changes(std::uint32_t table, bool is_on) override {
    tables_.track_changes(table, is_on);
  }
  bool tracks_changes(std::uint32_t table) const override {
    return tables_[table].removed.has_value();
  }

  std::size_t capacity(std::uint32_t table) const override {
    return tables_[table].memory.capacity();
  }

  TableOccupancy occupancy(std::uint32_t table) const override { return tables_.occupancy(table); }

  TableStats recent_stats(std::uint32_t table) const override {
    const TableState& state = states_.last_known(table);
    return {state.size(), state.steps, state.skipped_rows};
  }

  TableStats stats(std::uint32_t table) override {
    const DeviceGuard guard(queue_.ordinal);
    states_.refresh();
    return recent_stats(table);
  }

  Records scan(std::uint32_t table, HashRange range, const BufferPool& pool) override {
    return copy_range(table, range, {}, pool).rows;
  }

  RangeChanges take_changes(std::uint32_t table, HashRange range, RowChoice choice,
                            const BufferPool& pool) override {
    const DeviceGuard guard(queue_.ordinal);
    StoredTable& stored = tables_[table];
    if (!stored.removed) throw InternalError("a table's changes are not being tracked");
    RangeChanges changes =
        copy_range(table, range, {.marks = stored.marks.as<RowMark>(), .choice = choice}, pool);
    tables_.removals().drain();
    stored.removed->take(range, changes.removed);
    return changes;
  }

  std::vector<Candidate> rank(std::uint32_t table, HashRange range, std::span<const float> queries,
                              std::span<const ScoredKey> floors) override {
    const DeviceGuard guard(queue_.ordinal);
    const StoredTable& stored = tables_[table];
    KeyListing listing = count_range(table, range, {});
    if (listing.capacity == 0) return {};
    const Buffer lists = queue_.allocator->allocate(
        MemoryKind::kWorking, listing.capacity * (sizeof(Key) + sizeof(std::uint32_t)));
    listing.keys = lists.as<Key>();
    listing.rows = lists.as<std::uint32_t>(listing.capacity * sizeof(Key));
    list_range(queue_, stored.memory.index(), range, listing);
    return rank_rows(
        queue_,
        {stored.format, stored.memory.arena(), listing.keys, listing.rows, listing.capacity},
        queries, floors);
  }

  void load(std::uint32_t table, const Records& records) override {
    const auto count = static_cast<std::uint32_t>(records.size());
    const Batch batch({{table, 1, packed_feature(records.keys.as<Key>(), count, nullptr, 1)}});
    if (records.weights.size() == 0) {
      erase(batch);
    } else {
      run(batch, {.access = Access::kInsert, .obeys_limit = false}, [&](const Call& call) {
        give_rows(call, false);
        write_records(queue_, tables_[table].format, tables_[table].memory.arena(), call.ids,
                      records);
      });
    }
    synchronize();
  }

  std::vector<std::vector<Key>> absent_keys(const Batch& batch) override {
    const DeviceGuard guard(queue_.ordinal);
    const Buffer listed = pinned_.acquire(batch.size() * sizeof(Key));
    const Buffer counts = count_absent(batch, listed.as<Key>());
    queue_.synchronize();
    std::vector<std::vector<Key>> absent;
    for (const Segment& segment : batch.segments()) {
      const Key* const first = listed.as<Key>() + segment.begin;
      absent.emplace_back(first, first + counts.as<std::uint32_t>()[absent.size()]);
    }
    return absent;
  }

  std::vector<std::uint32_t> enter(const Batch& batch) override {
    const Buffer pulls = pinned_.acquire(batch.size() * sizeof(std::uint32_t));
    run(batch, {Access::kInsert}, [&](const Call& call) {
      give_rows(call, true);
      read_pulls(call.batch, call.tables.on_device, call.ids, pulls.as<std::uint32_t>());
      queue_.synchronize();
    });
    return {pulls.as<std::uint32_t>(), pulls.as<std::uint32_t>() + batch.size()};
  }

  std::vector<Survey> survey(const Batch& batch) override {
    const DeviceGuard guard(queue_.ordinal);
    const Buffer counts = count_absent(batch, nullptr);
    std::vector<UsageSample> samples;
    for (const Segment& segment : batch.segments())
      samples.emplace_back(queue_, tables_.ref_of(segment.table),
                           tables_[segment.table].memory.arena_rows(), pinned_);
    states_.refresh();
    std::vector<Survey> surveys;
    surveys.reserve(samples.size());
    for (std::size_t i = 0; i < samples.size(); ++i)
      surveys.push_back({recent_stats(batch.segments()[i].table), counts.as<std::uint32_t>()[i],
                         samples[i].live_rows()});
    return surveys;
  }

  std::vector<std::uint64_t> remove(std::span<const TableSweep> sweeps) override {
    const Phase phase("hotrow sweep");
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    std::vector<std::uint64_t> removed;
    for (const auto& [table, sweep] : sweeps) {
      removed.push_back(states_.last_known(table).swept_rows);
      sweep_table(table, sweep);
    }
    states_.refresh();
    for (std::size_t i = 0; i < sweeps.size(); ++i)
      removed[i] = states_.last_known(sweeps[i].table).swept_rows - removed[i];
    return removed;
  }

  // A captured graph holds the addresses of the scratch, which is then never freed.
  void trim_if_stale() override {
    if (replays_.are_possible() || !scratch_use_.take_if_stale()) return;
    planner_ = {};
    admitter_ = {};
    new_keys_ = {};
    last_pull_ = {};
    ids_ = {};
    claims_ = {};
  }

  void synchronize() override {
    const DeviceGuard guard(queue_.ordinal);
    states_.refresh();
    report_refusals();
    if (replays_.are_possible()) report_refused_replays();
  }

 private:
  // Holds a batch and its tables on the device, with all the scratch that it will need.
  struct Call {
    DeviceBatch batch;
    CallTables tables;
    std::uint32_t* ids;
    Claim* claims;
  };

  template <class Work>
  void run(const Batch& batch, Purpose purpose, const Work& work) try {
    const DeviceGuard guard(queue_.ordinal);
    if (queue_.is_capturing()) return capture(batch, purpose.access, work);
    scratch_use_.note(batch.scratch_bytes());
    trim_if_stale();
    if (replays_.are_possible() && purpose.access >= Access::kInsert) synchronize();
    states_.poll();
    report_refusals();
    if (batch.segments().empty()) return;
    if (purpose.access >= Access::kInsert) {
      if (!tables_.fits_after_waiting(batch, purpose)) make_room(prepare(batch, purpose), purpose);
      for (const Segment& segment : batch.segments())
        states_.expect(segment.table, tables_.most_new_keys(segment, purpose));
    }
    work(prepare(batch, purpose));
    states_.start_copy();
  } catch (...) {
    last_pull_.forget();  // The array of ids may have grown for this call, which empties it.
    throw;
  }

  template <class Work>
  void capture(const Batch& batch, Access access, const Work& work) {
    if (batch.segments().empty()) return;
    for (const Segment& segment : batch.segments()) {
      const StoredTable& table = tables_[segment.table];
      if (!table.can_be_captured()) {
        throw InvalidArgument("a CUDA graph cannot capture table '" + table.spec.name +
                              "', since the host has a part in deciding on its rows");
      }
      const std::size_t rows = states_.last_known(segment.table).size() + segment.size();
      if (access < Access::kInsert || rows <= table.memory.capacity()) continue;
      throw InvalidArgument("table '" + table.spec.name +
                            "' cannot grow within a CUDA graph, so reserve " +
                            std::to_string(rows) + " rows or more before capturing");
    }
    const Call call = prepare(batch, {access});
    replays_.begin_call(call.batch, call.tables.on_device, access >= Access::kInsert);
    work(call);
  }

  // Returns the listing with the capacity that its keys need. It waits for the device.
  KeyListing count_range(std::uint32_t table, HashRange range, KeyListing listing) {
    queue_.require_not_capturing();
    listing.counts = listing_counts_.as<KeyListing::Counts>();
    list_range(queue_, tables_[table].memory.index(), range, listing);
    queue_.copy(&listing.capacity, &listing.counts->chosen, sizeof listing.capacity);
    queue_.synchronize();
    return listing;
  }

  RangeChanges copy_range(std::uint32_t table, HashRange range, KeyListing listing,
                          const BufferPool& pool) {
    const DeviceGuard guard(queue_.ordinal);
    listing = count_range(table, range, listing);
    if (listing.capacity == 0) return {};
    const StoredTable& stored = tables_[table];
    const Records records = Records::allocate(stored.format, listing.capacity, pool);
    const Buffer rows = pool.acquire(listing.capacity * sizeof(std::uint32_t));
    listing.keys = records.keys.as<Key>();
    listing.rows = rows.as<std::uint32_t>();
    list_range(queue_, stored.memory.index(), range, listing);
    read_records(queue_, stored.format, stored.memory.arena(), listing.rows, records);
    std::uint32_t added = 0;
    queue_.copy(&added, &listing.counts->added, sizeof added);
    queue_.synchronize();
    return {records, added};
  }

  // The rows go in parts where the log has to have room for all of them.
  void sweep_table(std::uint32_t table, const Sweep& sweep) {
    const auto rows = static_cast<std::uint32_t>(tables_[table].memory.arena_rows());
    const bool is_logged = tracks_changes(table);
    const std::uint32_t most = is_logged ? RemovalLog::kUsualCapacity : rows;
    for (std::uint32_t first = 0; first < rows; first += most) {
      const std::uint32_t count = std::min(most, rows - first);
      remove_rows(queue_, tables_.ref_of(table), first, count, sweep,
                  is_logged ? tables_.removals().with_room_for(count) : RemovalLogRef{});
    }
  }

  // No sort follows, so the tables' ids need not differ from each other.
  std::vector<TableRef> gated_refs(const std::vector<std::uint32_t>& tables) const {
    std::vector<TableRef> refs;
    for (const std::uint32_t table : tables) {
      TableRef& ref = refs.emplace_back(tables_.ref_of(table));
      ref.is_gated = true;
      ref.first_id = 1;
    }
    return refs;
  }

  // Notes a use of the rows that exist, and returns what NewKeyCounter::count does.
  Buffer count_absent(const Batch& batch, Key* listed) {
    queue_.require_not_capturing();
    Buffer counts;
    run(batch, {Access::kFind}, [&](const Call& call) {
      find_keys(call.batch, call.tables.on_device, call.ids);
      note_use(call.batch, call.tables.on_device, call.ids, false);
      counts = new_keys_.count(call.batch, call.tables.on_device, pinned_, listed);
    });
    return counts;
  }

  Call prepare(const Batch& batch, Purpose purpose) {
    std::vector<TableRef> refs;
    std::size_t id_limit = 0;
    for (const Segment& segment : batch.segments()) {
      TableRef& ref = refs.emplace_back(tables_.ref_of(segment.table));
      ref.lr = segment.lr;
      ref.is_gated = tables_.is_gated(segment, purpose);
      id_limit += ref.is_gated ? 1 : 0;
      ref.first_id = static_cast<std::uint32_t>(id_limit);
      id_limit += tables_[segment.table].memory.arena_rows();
    }
    if (id_limit > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
    if (queue_.is_capturing()) id_limit = kMaxRows;  // The tables may grow between replays.
    const Access access = purpose.access;
    if (access < Access::kInsert) last_pull_.forget();
    auto [on_device, tables] = DeviceBatch::make(queue_, batch, upload_, refs);
    if (access >= Access::kWrite) planner_.prepare(on_device, static_cast<std::uint32_t>(id_limit));
    return {std::move(on_device),
            {tables, std::move(refs)},
            ids_.reserve<std::uint32_t>(queue_, access >= Access::kFind ? batch.size() : 0),
            claims_.reserve<Claim>(queue_, access >= Access::kInsert ? batch.size() : 0)};
  }

  void make_room(const Call& call, Purpose purpose) {
    const Phase phase("hotrow grow");
    const Buffer new_keys = new_keys_.count(call.batch, call.tables.on_device, pinned_);
    states_.refresh();
    tables_.grow_for(call.batch.host(), new_keys.as<std::uint32_t>(), purpose);
  }

  void give_rows(const Call& call, bool is_pull) {
    // A graph may be replayed between any two calls that are not in it.
    const bool may_be_apart = replays_.are_possible() && !queue_.is_capturing();
    KeyNotes notes = may_be_apart ? KeyNotes{} : last_pull_.begin(call.batch, call.tables, is_pull);
    notes.are_written = !is_pull;
    find_or_insert_keys(call.batch, call.tables.on_device, call.ids, call.claims, notes);
    if (std::ranges::any_of(call.tables.on_host, &TableRef::is_tracked))
      note_use(call.batch, call.tables.on_device, call.ids, is_pull);
  }

  const Plan& plan(const Call& call, Repeats repeats) {
    give_rows(call, false);
    return planner_.plan(call.batch, call.ids, repeats);
  }

  void rebalance(const Batch& batch) {
    const DeviceGuard guard(queue_.ordinal);
    for (const Segment& segment : batch.segments()) {
      TierBalancer& balancer = tables_[segment.table].balancer;
      if (!balancer.is_due(states_.last_known(segment.table))) continue;
      states_.refresh();
      balancer.rebalance(queue_, tables_.ref_of(segment.table), states_.last_known(segment.table),
                         pinned_);
    }
  }

  void report_refusals() {
    for (std::uint32_t index = 0; index < tables_.size(); ++index) {
      StoredTable& table = tables_[index];
      const std::uint32_t refusals = states_.last_known(index).refusals;
      if (std::exchange(table.refusals_reported, refusals) == refusals) continue;
      throw InvalidArgument("a call on table '" + table.spec.name +
                            "' was refused: " + kOffsetsRule);
    }
  }

  void report_refused_replays() {
    const std::optional<Replays::Refusals> refusals = replays_.take_refusals();
    if (!refusals) return;
    throw OutOfMemory("table '" + tables_[refusals->table].spec.name +
                      "' ran out of reserved rows in a CUDA graph, so the last " +
                      std::to_string(refusals->calls) + " replayed call(s) did nothing");
  }

  Queue queue_;
  StoredTables tables_;
  Budgets& budgets_ = tables_.budgets();
  TableStates& states_ = tables_.states();
  Replays& replays_ = tables_.replays();

  Upload upload_;
  PeakUse scratch_use_;
  Planner planner_;
  Admitter admitter_;
  NewKeyCounter new_keys_;
  Scratch ids_, claims_;
  LastPull last_pull_;
  BufferPool pinned_{queue_.allocator->source(MemoryKind::kPinned)};
  Buffer listing_counts_ =
      queue_.allocator->allocate(MemoryKind::kWorking, sizeof(KeyListing::Counts));
};

}  // namespace

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options) {
  return std::make_unique<GpuStore>(queue, options);
}

}  // namespace hotrow::gpu
