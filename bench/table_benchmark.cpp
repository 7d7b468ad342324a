// One table's operations, straight on its store. The table has two million rows or more, so even at
// dim 16 it is far larger than any cache.

#include "bench/support.h"
#include "host/base/random.h"
#include "host/bench/workload.h"
#include "host/device/open_device.h"

namespace hotrow::bench {
namespace {

constexpr std::uint32_t kBatch = 65'536;
constexpr std::uint32_t kRows = 2'000'000;

class FilledTable {
 public:
  // Of the ids that the workload draws, `hit_percent` are in the table.
  explicit FilledTable(const Workload& workload, std::uint32_t hit_percent = 100)
      : workload_(workload),
        device_(open_device(device_under_test(), 1)),
        store_(device_->make_store({})),
        keys_(device_->allocate(sizeof(Key) * kBatch * workload.batches)),
        rows_(device_->allocate(sizeof(float) * kBatch * workload.dim)) {
    store_->add_table(make_table_spec("table", workload.table_options()));
    std::vector<Key> keys(kBatch);
    for (std::uint32_t first = 0; first < workload.rows; first += kBatch) {
      for (std::uint32_t i = 0; i < kBatch; ++i) keys[i] = key_of(0, (first + i) % workload.rows);
      upload(keys);
      store_->lookup(batch(0), OnMiss::kInsert);
    }
    keys = Batches(workload, 0).keys();
    Random random(1);
    for (Key& key : keys) key = random.below(100) < hit_percent ? key : ~key;
    upload(keys);
  }

  // Times operation(store, batch).
  template <class Operation>
  void run(benchmark::State& state, const Operation& operation) {
    std::size_t step = 0;
    for ([[maybe_unused]] auto iteration : state) {
      operation(*store_, batch(step++ % workload_.batches));
      device_->synchronize();
    }
    state.SetItemsProcessed(state.iterations() * std::int64_t{kBatch});
    state.SetLabel(device_->name());
  }

 private:
  void upload(const std::vector<Key>& keys) {
    device_->copy(keys_.data(), keys.data(), keys.size() * sizeof(Key));
    device_->synchronize();
  }

  Batch batch(std::size_t index) const {
    const Key* const keys = keys_.as<Key>() + index * kBatch;
    return Batch(
        {{0, workload_.dim, packed_feature(keys, kBatch, rows_.as<float>(), workload_.dim)}});
  }

  Workload workload_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<TableStore> store_;
  Buffer keys_, rows_;
};

Workload by_dim_and_skew(const benchmark::State& state) {
  return {.tables = 1,
          .rows = kRows,
          .dim = argument(state, 0),
          .batch = kBatch,
          .zipf = argument(state, 1) / 100.0};
}

void pull(benchmark::State& state) {
  FilledTable(by_dim_and_skew(state)).run(state, [](TableStore& store, const Batch& batch) {
    store.lookup(batch, OnMiss::kInsert);
  });
}

void push(benchmark::State& state) {
  FilledTable(by_dim_and_skew(state)).run(state, [](TableStore& store, const Batch& batch) {
    store.update(batch, 1);
  });
}

// An index doubles when it is 70% full, so tables of these sizes span its range of loads.
void read(benchmark::State& state) {
  const Workload workload{.tables = 1, .rows = argument(state, 1), .batch = kBatch, .zipf = 0};
  FilledTable(workload, argument(state, 0)).run(state, [](TableStore& store, const Batch& batch) {
    store.lookup(batch, OnMiss::kZeros);
  });
}

void erase_and_insert(benchmark::State& state) {
  FilledTable(by_dim_and_skew(state)).run(state, [](TableStore& store, const Batch& batch) {
    store.erase(batch);
    store.lookup(batch, OnMiss::kInsert);
  });
}

// A fixed count, since the library would otherwise fill each table several times to choose one.
void configure(benchmark::internal::Benchmark* family) {
  family->Iterations(64)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

void vary_dim_and_skew(benchmark::internal::Benchmark* family) {
  family->ArgNames({"dim", "zipf%"})->ArgsProduct({{16, 17, 64, 128}, {0, 105}})->Apply(configure);
}

BENCHMARK(pull)->Apply(vary_dim_and_skew);
BENCHMARK(push)->Apply(vary_dim_and_skew);
BENCHMARK(erase_and_insert)->Apply(vary_dim_and_skew);
BENCHMARK(read)
    ->ArgNames({"hit%", "rows"})
    ->ArgsProduct({{100, 50, 0}, {2'200'000, 3'200'000, 4'100'000}})
    ->Apply(configure);

}  // namespace
}  // namespace hotrow::bench
