// GPU steps in their steady state, for bench/traffic to count under the simulator. It
// prints each case's name, byte floor, ids and distinct ids, and names the simulator's region after
// the case.

#include <dlfcn.h>

#include <iostream>
#include <numeric>

#include "bench/mlperf.h"
#include "host/bench/step_driver.h"
#include "host/device/open_device.h"
#include "hotrow/error.h"
#include "hotrow/server.h"

namespace hotrow::bench {
namespace {

void mark(const std::string& region) {
  const auto function = reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "gpusim_mark"));
  if (function != nullptr) function(region.c_str());
}

void run_case(const std::string& name, Workload workload, int steps = 1,
              ClientOptions options = {}) {
  workload.batches = 1;
  options.device = "cuda";
  Client client(options);
  StepDriver driver(workload, client, 0);
  driver.create_rows();
  driver.step();
  driver.step();
  client.synchronize();
  mark(name);
  for (int step = 0; step < steps; ++step) driver.step();
  mark("set-up");
  client.synchronize();
  std::cout << name << '\t' << steps * memory_floor_bytes(workload, driver.distinct_ids()) << '\t'
            << steps * workload.ids_per_step() << '\t' << steps * driver.distinct_ids() << '\n';
}

void run_bags(const std::string& name, Ids kind) {
  constexpr std::size_t kBatch = 256;
  constexpr int kDim = 128;
  const std::unique_ptr<Device> device = open_device("cuda");
  std::vector<Buffer> arrays;
  const auto on_device = [&]<class T>(const std::vector<T>& values) {
    const Buffer& array = arrays.emplace_back(device->allocate(values.size() * sizeof(T)));
    device->copy(array.data(), values.data(), array.size());
    device->synchronize();
    return std::span(array.as<T>(), values.size());
  };
  Client client({.device = "cuda"});
  std::vector<Lookup> lookups;
  std::vector<Gradient> gradients;
  for (std::uint32_t number = 0; number < kMlperfBags.size(); ++number) {
    std::vector<std::int64_t> offsets{0};
    while (offsets.size() <= kBatch) offsets.push_back(offsets.back() + kMlperfBags[number]);
    const Lookup& lookup = lookups.emplace_back(
        Lookup{client.table(std::to_string(number), {kDim, RowwiseAdagrad{0.01}}),
               on_device(draw_keys(kind, number, kBatch)),
               on_device(std::vector<float>(kBatch * kDim)),
               {on_device(offsets)}});
    gradients.push_back({lookup.table, lookup.keys, lookup.rows, lookup.bags});
  }
  for (const char* region : {"set-up", "set-up", name.c_str()}) {
    client.synchronize();
    mark(region);
    client.pull_async(lookups, device->stream()).wait();
    client.push_async(gradients, device->stream()).wait();
    mark("set-up");
  }
  client.synchronize();
  std::size_t ids = 0;
  std::uint64_t distinct = 0;
  for (const Lookup& lookup : lookups) {
    ids += lookup.keys.size();
    distinct += lookup.table.size();
  }
  // Each pass moves the pooled rows, the keys, and a bucket and a row for each
  // distinct key. The update writes that row too.
  const std::size_t floor =
      2 * (lookups.size() * kBatch * kDim * sizeof(float) + ids * sizeof(Key) + distinct * 64) +
      3 * distinct * kDim * sizeof(float);
  std::cout << name << '\t' << floor << '\t' << ids << '\t' << distinct << '\n';
}

// Every id is new in one step and comes again in the next, in each of 26 tables. It counts the
// fourth step that adds to the figure `wanted`.
void run_policy(const std::string& name, const RowPolicy& policy,
                std::uint64_t TableOccupancy::* wanted) {
  constexpr std::size_t kTables = 26;
  constexpr std::size_t kBatch = 64;
  constexpr int kDim = 16;
  constexpr int kMostSteps = 200;
  const std::unique_ptr<Device> device = open_device("cuda");
  const Buffer keys = device->allocate(kBatch * sizeof(Key));
  const Buffer rows = device->allocate(kTables * kBatch * kDim * sizeof(float));
  Client client({.device = "cuda"});
  std::vector<Lookup> lookups;
  std::vector<Gradient> gradients;
  for (std::size_t number = 0; number < kTables; ++number) {
    const Lookup& lookup = lookups.emplace_back(
        Lookup{client.table(std::to_string(number), {.dim = kDim, .policy = policy}),
               {keys.as<Key>(), kBatch},
               {rows.as<float>() + number * kBatch * kDim, kBatch * kDim}});
    gradients.push_back({lookup.table, lookup.keys, lookup.rows});
  }
  const auto step = [&](int number, const std::string& region) {
    std::vector<Key> drawn(kBatch);
    std::iota(drawn.begin(), drawn.end(), static_cast<Key>(number * kBatch / 2));
    device->copy(keys.data(), drawn.data(), keys.size());
    device->synchronize();
    const std::uint64_t before = lookups.front().table.occupancy().*wanted;
    mark(region);
    client.pull_async(lookups, device->stream()).wait();
    client.push_async(gradients, device->stream()).wait();
    mark("set-up");
    return lookups.front().table.occupancy().*wanted != before;
  };
  // Those steps are equally far apart, so the second and third show when the next will be.
  std::vector<int> found;
  for (int number = 0; number < kMostSteps; ++number) {
    const bool is_counted = found.size() == 3 && number == 2 * found[2] - found[1];
    const bool happened = step(number, is_counted ? name : "set-up");
    if (happened && !is_counted) found.push_back(number);
    if (!happened || !is_counted) continue;
    const std::size_t ids = kTables * kBatch;
    std::cout << name << '\t' << ids * (2 * (sizeof(Key) + 64) + sizeof(float) * 5 * kDim) << '\t'
              << ids << '\t' << ids << '\n';
    return;
  }
  throw InternalError("no step of '" + name + "' did what it is there to count");
}

// A 32nd of 10 tables of 1.68 million rows, with 1,048,570 ids per step.
Workload scaled_down(std::uint32_t dim, OptimizerKind optimizer) {
  return {.tables = 10, .rows = 52'500, .dim = dim, .batch = 3277, .optimizer = optimizer};
}

void run_cases() {
  constexpr OptimizerKind kSgd = OptimizerKind::kSgd;
  for (const std::uint32_t dim : {128U, 16U}) {
    run_case("sgd, dim " + std::to_string(dim), scaled_down(dim, kSgd));
    run_case("adam, dim " + std::to_string(dim), scaled_down(dim, OptimizerKind::kAdam));
  }
  run_bags("MLPerf's bags, Zipf ids", Ids::kZipfBags);
  run_bags("MLPerf's bags, fixed lists", Ids::kFixedLists);
  Workload adagrad = scaled_down(128, OptimizerKind::kAdagrad);
  run_case("adagrad, dim 128", adagrad);
  adagrad.policy.precision = Precision::kBFloat16;
  run_case("adagrad, bf16 rows", adagrad);
  run_case("500 tables", {.tables = 500, .rows = 100, .batch = 32});
  run_policy("admission", {.admission = 2}, &TableOccupancy::unadmitted);
  run_policy("a sweep of 26 full tables", {.eviction = Eviction::kLeastRecent, .max_rows = 2048},
             &TableOccupancy::evicted);
  // As many rows in each, since the sort takes a launch for every 8 bits of a row number.
  run_case("1 table", {.tables = 1, .rows = 520'000, .batch = 8192, .optimizer = kSgd});
  run_case("26 tables", {.tables = 26, .rows = 20'000, .batch = 8192, .optimizer = kSgd});
  run_case(
      "uniform",
      {.tables = 1, .rows = 200'000, .dim = 128, .batch = 32'770, .zipf = 0, .optimizer = kSgd});
  run_case("one key", {.tables = 1, .rows = 1, .dim = 128, .batch = 32'770, .optimizer = kSgd});
  run_case("20 steps queued at once", scaled_down(16, kSgd), 20);
  // Both ends are counted. A step is four messages: a pull, a push and their replies.
  const Server server({.device = "cuda"});
  run_case("remote, 4 messages", scaled_down(128, kSgd), 1, {.servers = {server.address()}});
}

}  // namespace
}  // namespace hotrow::bench

int main() {
  try {
    hotrow::bench::run_cases();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
