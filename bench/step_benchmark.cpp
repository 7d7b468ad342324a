// A whole pull and push through the client: embedded, or with servers in this process, on loopback.

#include "bench/support.h"
#include "host/bench/step_driver.h"
#include "hotrow/server.h"

namespace hotrow::bench {
namespace {

void step(benchmark::State& state) {
  const Workload workload{.dim = argument(state, 1)};
  ClientOptions options{.device = device_under_test(), .threads = 1};
  std::vector<Server> servers;
  const auto count = static_cast<int>(state.range(0));
  for (int shard = 0; shard < count; ++shard) {
    servers.emplace_back(ServerOptions{
        .shard = shard, .shard_count = count, .device = options.device, .threads = 1});
    options.servers.push_back(servers.back().address());
  }
  Client client(options);
  StepDriver driver(workload, client, 0);
  driver.create_rows();
  for ([[maybe_unused]] auto iteration : state) {
    driver.step();
    client.synchronize();
  }
  state.SetItemsProcessed(state.iterations() * static_cast<std::int64_t>(workload.ids_per_step()));
  state.SetLabel(client.device() + ", " + client.transport());
}

BENCHMARK(step)
    ->ArgNames({"servers", "dim"})
    ->ArgsProduct({{0, 1, 2}, {16, 64}})
    ->Iterations(64)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace hotrow::bench
