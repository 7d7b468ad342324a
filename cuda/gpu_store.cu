#include <string>

#include "cuda/gather.cuh"
#include "cuda/gpu_store.h"
#include "cuda/index.cuh"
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
      : queue_(queue), options_(options), budget_(options.memory_limit), states_(queue) {}

  std::uint32_t add_table(const TableSpec& spec) override {
    const DeviceGuard guard(queue_.ordinal);
    const RecordFormat format = record_format(spec);
    TableMemory memory(queue_, format, options_.salt, budget_);
    states_.add({.format = format, .optimizer = spec.optimizer});
    tables_.push_back({spec, format, std::move(memory)});
    return static_cast<std::uint32_t>(tables_.size() - 1);
  }

  void lookup(const Batch& batch, OnMiss on_miss) override {
    run(batch, on_miss,
        [&](const Call& call) { gather(call.batch, resolve(call, on_miss), call.tables); });
  }

  void update(const Batch& batch, float scale) override {
    run(batch, OnMiss::kInsert, [&](const Call& call) {
      update_records(call.batch, plan(call, Repeats::kSum), call.tables, call.host_tables, scale);
    });
  }

  void assign(const Batch& batch) override {
    run(batch, OnMiss::kInsert, [&](const Call& call) {
      assign_records(call.batch, plan(call, Repeats::kKeepLast), call.tables);
    });
  }

  void erase(const Batch& batch) override {
    run(batch, OnMiss::kZeros, [&](const Call& call) { erase_keys(call.batch, call.tables); });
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

  Records scan(std::uint32_t table, HashRange range) override {
    const DeviceGuard guard(queue_.ordinal);
    const IndexRef& index = tables_[table].memory.index();
    auto* const found = scan_count_.reserve<std::uint32_t>(queue_, 1);
    std::uint32_t count = 0;
    list_range(queue_, index, range, 0, nullptr, nullptr, found);
    queue_.copy(&count, found, sizeof count);
    queue_.synchronize();

    const std::uint32_t floats = tables_[table].format.floats;
    Records records{std::vector<Key>(count), std::vector<float>(std::size_t{count} * floats)};
    auto* const keys = scan_keys_.reserve<Key>(queue_, count);
    auto* const values = scan_values_.reserve<float>(queue_, records.values.size());
    auto* const rows = ids_.reserve<std::uint32_t>(queue_, count);
    list_range(queue_, index, range, count, keys, rows, found);
    const Batch whole_records({{table, floats, packed_feature(keys, count, values, floats)}});
    const Call call = describe(whole_records);
    gather(call.batch, rows, call.tables);
    queue_.copy(records.keys.data(), keys, count * sizeof(Key));
    queue_.copy(records.values.data(), values, records.values.size() * sizeof(float));
    queue_.synchronize();
    return records;
  }

  void synchronize() override {
    const DeviceGuard guard(queue_.ordinal);
    states_.refresh();
    report_refusals();
  }

 private:
  struct StoredTable {
    TableSpec spec;
    RecordFormat format;
    TableMemory memory;
    std::uint32_t refusals_reported = 0;
  };

  // A batch and its tables, on the device.
  struct Call {
    DeviceBatch batch;
    const TableRef* tables;
    std::vector<TableRef> host_tables;
    std::uint32_t id_limit;
  };

  template <class Work>
  void run(const Batch& batch, OnMiss on_miss, const Work& work) {
    const DeviceGuard guard(queue_.ordinal);
    states_.poll();
    report_refusals();
    if (batch.segments().empty()) return;
    if (on_miss == OnMiss::kInsert) make_room(batch);
    work(describe(batch));
    states_.start_copy();
  }

  Call describe(const Batch& batch) {
    std::vector<TableRef> refs;
    std::size_t ids = 0;
    for (const Segment& segment : batch.segments()) {
      const StoredTable& table = tables_[segment.table];
      refs.push_back({table.memory.index(), table.memory.arena(), states_.on_device(segment.table),
                      segment.lr, static_cast<std::uint32_t>(ids), table.spec.optimizer.kind});
      ids += table.memory.arena_rows();
    }
    if (ids > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
    auto [on_device, tables] = DeviceBatch::make(queue_, batch, upload_, refs);
    return {std::move(on_device), tables, std::move(refs), static_cast<std::uint32_t>(ids)};
  }

  const std::uint32_t* resolve(const Call& call, OnMiss on_miss) {
    const std::size_t size = call.batch.host().size();
    auto* const ids = ids_.reserve<std::uint32_t>(queue_, size);
    if (on_miss == OnMiss::kInsert) {
      find_or_insert_keys(call.batch, call.tables, ids, claims_.reserve<Claim>(queue_, size));
    } else {
      find_keys(call.batch, call.tables, ids);
    }
    return ids;
  }

  const Plan& plan(const Call& call, Repeats repeats) {
    planner_.prepare(call.batch, call.id_limit);
    return planner_.plan(call.batch, resolve(call, OnMiss::kInsert), repeats);
  }

  bool surely_fits(const Batch& batch) const {
    return std::ranges::all_of(batch.segments(), [&](const Segment& segment) {
      return states_.row_bound(segment.table) + segment.size() <=
             tables_[segment.table].memory.capacity();
    });
  }

  // Usually the bound shows that even a batch of new keys fits, and nothing waits. Otherwise this
  // counts the new keys, so that only a batch that truly does not fit is refused.
  void make_room(const Batch& batch) {
    if (!surely_fits(batch)) {
      states_.refresh();
      const Call call = describe(batch);
      const std::vector<std::uint32_t> new_keys = count_new_keys(call.batch, call.tables);
      for (std::size_t i = 0; i < new_keys.size(); ++i) reserve(batch.segments()[i], new_keys[i]);
      for (std::size_t i = 0; i < new_keys.size(); ++i)
        add_headroom(batch.segments()[i], new_keys[i]);
    }
    for (const Segment& segment : batch.segments()) states_.expect(segment.table, segment.size());
  }

  void reserve(const Segment& segment, std::size_t new_keys) {
    StoredTable& table = tables_[segment.table];
    const std::size_t rows = states_.row_bound(segment.table) + new_keys;
    try {
      table.memory.reserve(rows);
    } catch (const OutOfMemory& error) {
      throw table_full(table.spec.name, rows, error.what());
    }
  }

  void add_headroom(const Segment& segment, std::size_t new_keys) {
    StoredTable& table = tables_[segment.table];
    const std::size_t record_bytes = table.format.stride * sizeof(float);
    const std::size_t spare_bytes =
        std::min({kBatchesOfHeadroom * segment.size() * record_bytes, kMaxHeadroomBytes,
                  free_bytes() / tables_.size() / 4});
    const std::size_t rows = states_.row_bound(segment.table) + new_keys;
    grow_generously(rows, rows + spare_bytes / record_bytes,
                    [&](std::size_t wanted) { table.memory.reserve(wanted); });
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

  Queue queue_;
  StoreOptions options_;
  MemoryBudget budget_;
  std::vector<StoredTable> tables_;
  TableStates states_;

  Upload upload_;
  Planner planner_;
  Scratch ids_, claims_, scan_count_, scan_keys_, scan_values_;
};

}  // namespace

std::unique_ptr<TableStore> make_store(const Queue& queue, const StoreOptions& options) {
  return std::make_unique<GpuStore>(queue, options);
}

}  // namespace hotrow::gpu
