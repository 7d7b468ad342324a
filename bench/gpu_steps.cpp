// GPU steps in their steady state, for bench/traffic to count under the simulator. It
// prints each case's name, byte floor, ids and distinct ids, and names the simulator's region after
// the case.

#include <dlfcn.h>

#include <iostream>

#include "bench/mlperf.h"
#include "host/bench/step_driver.h"
#include "host/device/open_device.h"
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
