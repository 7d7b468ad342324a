// Round trips and allreduces between threads of this process, on loopback.

#include <barrier>
#include <cstring>

#include "bench/support.h"
#include "host/device/open_device.h"
#include "host/train/dense/dense_group.h"
#include "transport/connection.h"
#include "transport/listener.h"

namespace hotrow::bench {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(60);

void round_trip(benchmark::State& state) {
  const auto new_worker = [] {
    return std::make_shared<transport::ProgressThread>(transport::ProgressOptions{});
  };
  const transport::Listener listener(
      new_worker(), transport::Address("127.0.0.1:0"), {"echo"},
      {[](const transport::Request& request) { request.respond({request.message}); }});
  const auto connection = transport::Connection::open(
      new_worker(), {listener.address().text(), "the echo", {"echo"}}, Deadline(kTimeout));
  const Message message{"", allocate_host(argument(state, 0))};
  std::memset(message.payload.data(), 0, message.payload.size());
  for ([[maybe_unused]] auto iteration : state) {
    const Deadline deadline(kTimeout);
    await_reply(connection->request(message), "the echo", deadline);
  }
  state.SetBytesProcessed(2 * state.iterations() * state.range(0));
  state.SetLabel(connection->transport());
}

constexpr int kRanks = 2;

std::vector<std::string> all_gather(int rank, const std::string& value) {
  static std::barrier everybody(kRanks);
  static std::vector<std::string> values(kRanks);
  values[static_cast<std::size_t>(rank)] = value;
  everybody.arrive_and_wait();
  std::vector<std::string> all = values;
  everybody.arrive_and_wait();
  return all;
}

// Over NCCL if each rank gets a GPU of its own, and otherwise the host ring.
void allreduce(benchmark::State& state) {
  const int rank = state.thread_index();
  const auto device = open_device(resolve_device(device_under_test(), rank));
  train::DenseGroup group(
      *device, {.rank = rank,
                .world_size = kRanks,
                .timeout = kTimeout,
                .all_gather = [&](const std::string& value) { return all_gather(rank, value); }});
  const Buffer values = device->allocate(argument(state, 0));
  const auto count = static_cast<std::uint32_t>(values.size() / sizeof(float));
  device->zero(values.data(), values.size());
  for ([[maybe_unused]] auto iteration : state) {
    group.sum({values.as<float>(), 1, count, count});
  }
  if (rank != 0) return;
  state.SetBytesProcessed(state.iterations() * state.range(0));
  state.SetLabel(device->name() + ", " + group.name());
}

void vary_size(benchmark::internal::Benchmark* family) {
  family->ArgName("bytes")->Arg(64)->Arg(64 << 10)->Arg(4 << 20)->UseRealTime()->Unit(
      benchmark::kMicrosecond);
}

BENCHMARK(round_trip)->Apply(vary_size);
BENCHMARK(allreduce)->Apply(vary_size)->Threads(kRanks);

}  // namespace
}  // namespace hotrow::bench
