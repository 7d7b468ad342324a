#include <map>
#include <numeric>
#include <string>

#include "cuda/runtime/allocator.h"
#include "cuda/table/admission.cuh"
#include "cuda/table/compaction.cuh"
#include "cuda/table/gather.cuh"
#include "cuda/table/gpu_store.h"
#include "cuda/table/index.cuh"
#include "cuda/table/last_pull.cuh"
#include "cuda/table/records.cuh"
#include "cuda/table/replays.cuh"
#include "cuda/table/table_memory.cuh"
#include "cuda/table/table_states.h"
#include "cuda/table/tier.cuh"
#include "cuda/table/update.cuh"
#include "cuda/table/usage.cuh"
#include "host/base/peak_use.h"

namespace hotrow::gpu {
namespace {

// A table keeps room for this many batches of nothing but new keys, so that the host can queue
// calls that far ahead of the last count it saw. The room is capped, and given up under pressure.
constexpr std::size_t kBatchesOfHeadroom = 4;
constexpr std::size_t kMaxHeadroomBytes = std::size_t{512} << 20;
// A replayed pull and its push each check for room.
constexpr std::size_t kCallsInReplay = 2;
// Room for keys that have not been counted may take this share of the free memory.
constexpr std::size_t kUncountedRoomShare = 4;

class GpuStore final : public TableStore {
 public:
  GpuStore(const Queue& queue, const StoreOptions& options)
      : queue_(queue), options_(options), budgets_(options), states_(queue), replays_(queue) {}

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
  std::size_t memory_limit() const override { return options_.memory_limit + options_.host_memory; }

  std::size_t free_bytes() const override {
    const DeviceGuard guard(queue_.ordinal);
    std::size_t available = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "measure free memory");
    return std::min(available, budgets_.device.remaining());
  }

  std::uint32_t add_table(const TableSpec& spec) override {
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

  void replace_table(std::uint32_t number, const TableSpec& spec) override {
    const DeviceGuard guard(queue_.ordinal);
    states_.refresh();
    last_pull_.forget();
    const RecordFormat format = record_format(spec);
    tables_[number] = {spec, format, TableMemory(queue_, format, options_.salt, budgets_)};
    TableState state = first_state(spec);
    state.unadmitted = states_.last_known(number).unadmitted;
    states_.set(number, state);
    publish_placements();
  }

  void redeclare(std::uint32_t number, const TableSpec& spec, std::uint64_t steps,
                 std::uint64_t skipped_rows) override {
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

  void reserve(std::uint32_t number, std::size_t rows, Reservation reservation) override {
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

  std::size_t bytes_to_hold(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].memory.bytes_to_hold(rows);
  }

  // No graph can capture a tracked table, so none uses the records that move here or in spill().
  void shrink(std::uint32_t table, std::size_t rows) override {
    const Phase phase("hotrow shrink");
    const DeviceGuard guard(queue_.ordinal);
    rows = std::max<std::size_t>(rows, stats(table).rows);
    if (states_.last_known(table).rows_used > rows) {
      compact_rows(queue_, ref_of(table), states_.last_known(table));
      states_.refresh();
    }
    tables_[table].memory.shrink(rows);
    publish_placements();
  }

  std::size_t bytes_beyond(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].memory.bytes_beyond(rows);
  }

  void spill(std::size_t bytes) override {
    const Phase phase("hotrow spill");
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    for (const auto& [table, slab_bytes] : slabs_to_spill(bytes)) {
      if (slab_bytes > budgets_.host.remaining()) return;
      tables_[table].memory.spill();
      publish_gpu_rows(table);
    }
  }

  std::size_t bytes_to_spill(std::size_t bytes) const override {
    std::size_t moved = 0;
    for (const auto& [table, slab_bytes] : slabs_to_spill(bytes)) moved += slab_bytes;
    return moved;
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
    run(batch, {Access::kErase},
        [&](const Call& call) { erase_keys(call.batch, call.tables.on_device); });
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
    if (!make_room_for_all(batch, {.access = Access::kWrite, .calls = kCallsInReplay}))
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
    if (!make_room_for_all(both, {Access::kInsert})) return false;
    last_pull_.forget();
    const auto [on_device, table_refs, sighting_refs, placed_rules] =
        DeviceBatch::make(queue_, batch, upload_, gated_refs(tables), gated_refs(sightings),
                          std::vector(rules.begin(), rules.end()));
    for (const Segment& segment : both.segments()) states_.expect(segment.table, segment.size());
    admitter_.admit_keys(on_device, {table_refs, sighting_refs, placed_rules},
                         ids_.reserve<std::uint32_t>(queue_, batch.size()),
                         claims_.reserve<Claim>(queue_, batch.size()));
    return true;
  }

  std::size_t capacity(std::uint32_t table) const override {
    return tables_[table].memory.capacity();
  }

  TableOccupancy occupancy(std::uint32_t table) const override {
    const DeviceGuard guard(queue_.ordinal);
    TableOccupancy own = tables_[table].memory.occupancy(free_bytes());
    own.unadmitted = states_.last_known(table).unadmitted;
    own.pulled_keys = states_.last_known(table).pulled_keys;
    own.gpu_hits = states_.last_known(table).gpu_hits;
    return own;
  }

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
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    const IndexRef& index = tables_[table].memory.index();
    auto* const found = scan_count_.as<std::uint32_t>();
    std::uint32_t count = 0;
    list_range(queue_, index, range, 0, nullptr, nullptr, found);
    queue_.copy(&count, found, sizeof count);
    queue_.synchronize();
    if (count == 0) return {};

    const StoredTable& stored = tables_[table];
    Records records = Records::allocate(stored.format, count, pool);
    const Buffer rows = pool.acquire(count * sizeof(std::uint32_t));
    list_range(queue_, index, range, count, records.keys.as<Key>(), rows.as<std::uint32_t>(),
               found);
    read_records(queue_, stored.format, stored.memory.arena(), rows.as<std::uint32_t>(), records);
    queue_.synchronize();
    return records;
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
      samples.emplace_back(queue_, ref_of(segment.table),
                           tables_[segment.table].memory.arena_rows(), pinned_);
    states_.refresh();
    std::vector<Survey> surveys;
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
      remove_rows(queue_, ref_of(table), states_.last_known(table).rows_used, sweep);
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
  struct StoredTable {
    TableSpec spec;
    RecordFormat format;
    TableMemory memory;
    std::size_t row_limit = kNoRowLimit;
    TierBalancer balancer{};
    std::uint32_t refusals_reported = 0;

    bool can_be_captured() const {
      return !memory.is_tracked() && row_limit == kNoRowLimit && !spec.admits();
    }
  };

  struct Slab {
    std::uint32_t table;
    std::size_t bytes;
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
      if (!fits_after_waiting(batch, purpose)) make_room(prepare(batch, purpose), purpose);
      for (const Segment& segment : batch.segments())
        states_.expect(segment.table, most_new_keys(segment, purpose));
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

  TableState first_state(const TableSpec& spec) const {
    return {.format = record_format(spec),
            .optimizer = spec.optimizer,
            .is_tiered = budgets_.has_host_tier()};
  }

  // Returns a view whose ids are the table's row numbers.
  TableRef ref_of(std::uint32_t number) const {
    const StoredTable& table = tables_[number];
    return {.index = table.memory.index(),
            .arena = table.memory.arena(),
            .state = states_.on_device(number),
            .number = number,
            .optimizer = table.spec.optimizer.kind,
            .precision = table.format.precision,
            .is_tracked = table.memory.is_tracked()};
  }

  // No sort follows, so the tables' ids need not differ from each other.
  std::vector<TableRef> gated_refs(const std::vector<std::uint32_t>& tables) const {
    std::vector<TableRef> refs;
    for (const std::uint32_t table : tables) {
      TableRef& ref = refs.emplace_back(ref_of(table));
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
      TableRef& ref = refs.emplace_back(ref_of(segment.table));
      ref.lr = segment.lr;
      ref.is_gated = is_gated(segment, purpose);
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

  void give_rows(const Call& call, bool is_pull) {
    // A graph may be replayed between any two calls that are not in it.
    const bool may_be_apart = replays_.are_possible() && !queue_.is_capturing();
    const KeyNotes notes =
        may_be_apart ? KeyNotes{} : last_pull_.begin(call.batch, call.tables, is_pull);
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
      balancer.rebalance(queue_, ref_of(segment.table), states_.last_known(segment.table), pinned_);
    }
  }

  bool is_gated(const Segment& segment, Purpose purpose) const {
    return purpose.admission == Admission::kApply && tables_[segment.table].spec.admits();
  }
  std::size_t most_new_keys(const Segment& segment, Purpose purpose) const {
    return is_gated(segment, purpose) ? 0 : purpose.calls * segment.size();
  }
  std::size_t limit_of(const Segment& segment, Purpose purpose) const {
    return purpose.obeys_limit ? tables_[segment.table].row_limit : kNoRowLimit;
  }

  // Returns whether every key could be new and still fit, if each table held rows(table) rows.
  template <class Rows>
  bool would_fit(const Batch& batch, Purpose purpose, const Rows& rows) const {
    return std::ranges::all_of(batch.segments(), [&](const Segment& segment) {
      const std::size_t keys = most_new_keys(segment, purpose);
      return keys == 0 || rows(segment.table) + keys <=
                              std::min(capacity(segment.table), limit_of(segment, purpose));
    });
  }

  // Returns whether that is sure to hold. It waits for the counts of earlier calls only for as long
  // as they could show so.
  bool fits_after_waiting(const Batch& batch, Purpose purpose) {
    const auto most = [&](std::uint32_t table) { return states_.row_bound(table); };
    const auto known = [&](std::uint32_t table) { return states_.last_known(table).size(); };
    while (!would_fit(batch, purpose, most)) {
      if (!would_fit(batch, purpose, known) || !states_.await_copy()) return false;
    }
    return true;
  }

  // Counts the new keys, and grows all of the call's tables or none.
  void make_room(const Call& call, Purpose purpose) {
    const Phase phase("hotrow grow");
    const std::vector<Segment>& segments = call.batch.host().segments();
    const Buffer counts = new_keys_.count(call.batch, call.tables.on_device, pinned_);
    states_.refresh();
    const auto* const new_keys = counts.as<std::uint32_t>();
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
    grow_all(call.batch.host(), std::move(growths));
  }

  // Makes room for every key to be new, without counting them. Returns false, and grows nothing, if
  // that would pass a table's limit or the room would be missed elsewhere.
  bool make_room_for_all(const Batch& batch, Purpose purpose) try {
    if (fits_after_waiting(batch, purpose)) return true;
    const Phase phase("hotrow grow");
    std::size_t bytes = 0;
    std::size_t ids = 0;
    for (const Segment& segment : batch.segments()) {
      const std::size_t rows = states_.row_bound(segment.table) + most_new_keys(segment, purpose);
      if (rows > limit_of(segment, purpose)) return false;
      bytes += bytes_to_hold(segment.table, rows);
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

  std::size_t headroom_bytes() const {
    return std::min(kMaxHeadroomBytes, free_bytes() / tables_.size() / 4);
  }

  void grow_all(const Batch& batch, std::vector<TableMemory::Growth> growths) {
    if (std::ranges::all_of(growths, &TableMemory::Growth::is_empty)) return;
    for (std::size_t i = 0; i < growths.size(); ++i)
      grow(batch.segments()[i].table, std::move(growths[i]));
    publish_placements();
  }

  void grow(std::uint32_t table, TableMemory::Growth growth) {
    tables_[table].memory.grow(std::move(growth));
    publish_gpu_rows(table);
  }

  // Returns slabs whose move would leave `bytes` free, each from the table with most on the device.
  std::vector<Slab> slabs_to_spill(std::size_t bytes) const {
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

  void publish_gpu_rows(std::uint32_t table) {
    const TableMemory& memory = tables_[table].memory;
    if (!budgets_.has_host_tier() || memory.gpu_rows() == states_.last_known(table).gpu_rows)
      return;
    states_.refresh();
    TableState state = states_.last_known(table);
    state.gpu_rows = static_cast<std::uint32_t>(memory.gpu_rows());
    states_.set(table, state);
  }

  void publish_placements() {
    std::vector<Placement> placements;
    for (std::uint32_t number = 0; number < tables_.size(); ++number) {
      const TableMemory& memory = tables_[number].memory;
      placements.push_back({memory.index(), memory.arena(), states_.on_device(number),
                            static_cast<std::uint32_t>(memory.arena_rows()),
                            static_cast<std::uint32_t>(memory.capacity())});
    }
    replays_.publish(placements);
  }

  TableMemory::Growth allocate_for(const Segment& segment, std::size_t new_keys, std::size_t limit,
                                   std::size_t headroom, double slack) const {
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
  StoreOptions options_;
  Budgets budgets_;
  std::vector<StoredTable> tables_;
  TableStates states_;
  Replays replays_;

  Upload upload_;
  PeakUse scratch_use_;
  Planner planner_;
  Admitter admitter_;
  NewKeyCounter new_keys_;
  Scratch ids_, claims_;
  LastPull last_pull_;
  BufferPool pinned_{queue_.allocator->source(MemoryKind::kPinned)};
  Buffer scan_count_ = queue_.allocator->allocate(MemoryKind::kWorking, sizeof(std::uint32_t));
};

}  // namespace

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options) {
  return std::make_unique<GpuStore>(queue, options);
}

}  // namespace hotrow::gpu
