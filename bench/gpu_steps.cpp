// GPU steps in their steady state, for bench/traffic to count under the simulator. It
// prints each case's name and byte floor, and names the simulator's region after the case.

#include <dlfcn.h>

#include <iostream>

#include "host/bench/step_driver.h"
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
  std::cout << name << '\t' << steps * memory_floor_bytes(workload, driver.distinct_ids()) << '\n';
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
