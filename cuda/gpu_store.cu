#include <string>

#include "cuda/gather.cuh"
#include "cuda/gpu_store.h"
#include "cuda/index.cuh"
#include "cuda/records.cuh"
#include "cuda/replays.cuh"
#include "cuda/table_memory.cuh"
#include "cuda/table_states.h"
#include "cuda/update.cuh"

namespace hotrow::gpu {
namespace {

// A table keeps room for this many batches of nothing but new keys, so that the host can queue
// calls that far ahead of the last count it saw. The room is capped, and given up under pressure.
constexpr std::size_t kBatchesOfHeadroom = 4;
constexpr std::size_t kMaxHeadroomBytes = std::size_t{512} << 20;

class GpuStore final : public TableStore {
 public:
  GpuStore(const Queue& queue, const StoreOptions& options)
      : queue_(queue),
        options_(options),
        budget_(options.memory_limit),
        states_(queue),
        replays_(queue) {}

  MemoryBudget& budget() override { return budget_; }

  std::uint32_t add_table(const TableSpec& spec) override {
    const DeviceGuard guard(queue_.ordinal);
    queue_.require_not_capturing();
    replays_.make_room(tables_.size() + 1);
    const RecordFormat format = record_format(spec);
    TableMemory memory(queue_, format, options_.salt, budget_);
    states_.add({.format = format, .optimizer = spec.optimizer});
    tables_.push_back({spec, format, std::move(memory)});
    publish_placements();
    return static_cast<std::uint32_t>(tables_.size() - 1);
  }

  void replace_table(std::uint32_t number, const TableSpec& spec) override {
    const DeviceGuard guard(queue_.ordinal);
    states_.refresh();
    const RecordFormat format = record_format(spec);
    tables_[number] = {spec, format, TableMemory(queue_, format, options_.salt, budget_)};
    states_.set(number, {.format = format, .optimizer = spec.optimizer});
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

  void reserve(std::uint32_t number, std::size_t rows) override {
    const DeviceGuard guard(queue_.ordinal);
    queue_.synchronize();
    StoredTable& table = tables_[number];
    try {
      table.memory.grow(table.memory.allocate_for(rows, 0));
    } catch (const OutOfMemory& error) {
      throw table_full(table.spec.name, rows, error.what());
    }
    publish_placements();
  }

  void lookup(const Batch& batch, OnMiss on_miss) override {
    const Phase phase("hotrow lookup");
    run(batch, on_miss == OnMiss::kInsert ? Access::kInsert : Access::kFind, [&](const Call& call) {
      if (on_miss == OnMiss::kInsert) {
        find_or_insert_keys(call.batch, call.tables, call.ids, call.claims);
      } else {
        find_keys(call.batch, call.tables, call.ids);
      }
      gather(call.batch, call.ids, call.tables);
    });
  }

  void update(const Batch& batch, float scale) override {
    const Phase phase("hotrow update");
    run(batch, Access::kWrite, [&](const Call& call) {
      update_records(call.batch, plan(call, Repeats::kSum), call.tables, call.host_tables, scale);
    });
  }

  void assign(const Batch& batch) override {
    const Phase phase("hotrow assign");
    run(batch, Access::kWrite, [&](const Call& call) {
      assign_records(call.batch, plan(call, Repeats::kKeepLast), call.tables);
    });
  }

  void erase(const Batch& batch) override {
    const Phase phase("hotrow erase");
    run(batch, Access::kBare, [&](const Call& call) { erase_keys(call.batch, call.tables); });
  }

  std::size_t bytes(std::uint32_t table) const override { return tables_[table].memory.bytes(); }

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
      run(batch, Access::kInsert, [&](const Call& call) {
        find_or_insert_keys(call.batch, call.tables, call.ids, call.claims);
        write_records(queue_, tables_[table].format, tables_[table].memory.arena(), call.ids,
                      records);
      });
    }
    synchronize();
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
    std::uint32_t refusals_reported = 0;
  };

  // What a call does with its keys. Each needs the scratch of those before it, and more.
  enum class Access : std::uint8_t { kBare, kFind, kInsert, kWrite };

  // A batch and its tables on the device, with all the scratch that it will need.
  struct Call {
    DeviceBatch batch;
    TableRef* tables;
    std::vector<TableRef> host_tables;
    std::uint32_t* ids;
    Claim* claims;
  };

  template <class Work>
  void run(const Batch& batch, Access access, const Work& work) {
    const DeviceGuard guard(queue_.ordinal);
    if (queue_.is_capturing()) return capture(batch, access, work);
    if (replays_.are_possible() && access >= Access::kInsert) synchronize();
    states_.poll();
    report_refusals();
    if (batch.segments().empty()) return;
    if (access >= Access::kInsert) {
      if (!comes_to_fit(batch)) make_room(prepare(batch, access));
      for (const Segment& segment : batch.segments()) states_.expect(segment.table, segment.size());
    }
    work(prepare(batch, access));
    states_.start_copy();
  }

  template <class Work>
  void capture(const Batch& batch, Access access, const Work& work) {
    if (batch.segments().empty()) return;
    for (const Segment& segment : batch.segments()) {
      const StoredTable& table = tables_[segment.table];
      const std::size_t rows = states_.last_known(segment.table).size() + segment.size();
      if (access < Access::kInsert || rows <= table.memory.capacity()) continue;
      throw InvalidArgument("table '" + table.spec.name +
                            "' cannot grow within a CUDA graph, so reserve " +
                            std::to_string(rows) + " rows or more before capturing");
    }
    const Call call = prepare(batch, access);
    replays_.begin_call(call.batch, call.tables, access >= Access::kInsert);
    work(call);
  }

  Call prepare(const Batch& batch, Access access) {
    std::vector<TableRef> refs;
    std::size_t id_limit = 0;
    for (const Segment& segment : batch.segments()) {
      const StoredTable& table = tables_[segment.table];
      refs.push_back({table.memory.index(), table.memory.arena(), states_.on_device(segment.table),
                      segment.lr, static_cast<std::uint32_t>(id_limit), segment.table,
                      table.spec.optimizer.kind});
      id_limit += table.memory.arena_rows();
    }
    if (id_limit > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
    if (queue_.is_capturing()) id_limit = kMaxRows;  // The tables may grow between replays.
    auto [on_device, tables] = DeviceBatch::make(queue_, batch, upload_, refs);
    if (access >= Access::kWrite) planner_.prepare(on_device, static_cast<std::uint32_t>(id_limit));
    return {std::move(on_device), tables, std::move(refs),
            ids_.reserve<std::uint32_t>(queue_, access >= Access::kFind ? batch.size() : 0),
            claims_.reserve<Claim>(queue_, access >= Access::kInsert ? batch.size() : 0)};
  }

  const Plan& plan(const Call& call, Repeats repeats) {
    find_or_insert_keys(call.batch, call.tables, call.ids, call.claims);
    return planner_.plan(call.batch, call.ids, repeats);
  }

  // Whether even a batch of nothing but new keys would. Usually so, and then nothing waits.
  bool surely_fits(const Batch& batch) const {
    return std::ranges::all_of(batch.segments(), [&](const Segment& segment) {
      return states_.row_bound(segment.table) + segment.size() <=
             tables_[segment.table].memory.capacity();
    });
  }

  // The same, once the host has heard of as many earlier calls as it takes.
  bool comes_to_fit(const Batch& batch) {
    while (!surely_fits(batch)) {
      if (states_.await_copy()) continue;
      states_.refresh();
      return surely_fits(batch);
    }
    return true;
  }

  // Counts the new keys, and grows all of the call's tables or none.
  void make_room(const Call& call) {
    const Phase phase("hotrow grow");
    const std::vector<Segment>& segments = call.batch.host().segments();
    const std::vector<std::uint32_t> new_keys = count_new_keys(call.batch, call.tables);
    const std::size_t headroom_bytes =
        std::min(kMaxHeadroomBytes, free_bytes() / tables_.size() / 4);
    std::vector<TableMemory::Growth> growths = with_slack([&](double slack) {
      std::vector<TableMemory::Growth> all;
      all.reserve(segments.size());
      for (std::size_t i = 0; i < segments.size(); ++i) {
        all.push_back(allocate_for(segments[i], new_keys[i], headroom_bytes, slack));
      }
      return all;
    });
    for (std::size_t i = 0; i < segments.size(); ++i) {
      tables_[segments[i].table].memory.grow(std::move(growths[i]));
    }
    publish_placements();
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

  TableMemory::Growth allocate_for(const Segment& segment, std::size_t new_keys,
                                   std::size_t headroom_bytes, double slack) const {
    const StoredTable& table = tables_[segment.table];
    const std::size_t rows = states_.row_bound(segment.table) + new_keys;
    const std::size_t spare = std::min(kBatchesOfHeadroom * segment.size(),
                                       headroom_bytes / (table.format.stride * sizeof(float)));
    try {
      return table.memory.allocate_for(rows + share_of(spare, slack), slack);
    } catch (const OutOfMemory& error) {
      throw table_full(table.spec.name, rows, error.what());
    }
  }

  std::size_t free_bytes() const {
    std::size_t available = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "measure free memory");
    return std::min(available, budget_.remaining());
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
  MemoryBudget budget_;
  std::vector<StoredTable> tables_;
  TableStates states_;
  Replays replays_;

  Upload upload_;
  Planner planner_;
  Scratch ids_, claims_;
  Buffer scan_count_ = allocate_device(queue_.ordinal, sizeof(std::uint32_t));
};

}  // namespace

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options) {
  return std::make_unique<GpuStore>(queue, options);
}

}  // namespace hotrow::gpu
