// Meters the bytes that cross between 8 workers and 8 CPU shards in a step, on the tables and bags
// of MLPerf's DLRM-DCNv2. A worker holds the shard of its own rank, and what passes between those
// two is not counted. Usage: bag_traffic [SAMPLES_PER_WORKER]

#include <fmt/format.h>

#include <array>
#include <iostream>
#include <numeric>

#include "bench/mlperf.h"
#include "host/base/text.h"
#include "host/bench/workload.h"
#include "host/device/open_device.h"
#include "host/server/shard_service.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

constexpr int kShards = 8;
constexpr std::size_t kDim = 128;

// The workers' batches are alike, so one worker's traffic with a shard stands for each of theirs.
void meter(const char* name, Ids ids, std::uint32_t samples) {
  std::vector<Server> servers;
  ClientOptions options{.device = "cpu"};
  for (int shard = 0; shard < kShards; ++shard) {
    servers.emplace_back(ServerOptions{.shard = shard, .shard_count = kShards, .device = "cpu"});
    options.servers.push_back(servers.back().address());
  }
  Client client(options);
  std::array<std::vector<Key>, kMlperfIds.size()> keys;
  std::array<std::vector<std::int64_t>, kMlperfIds.size()> offsets;
  std::vector<float> rows(samples * kDim);
  std::vector<Lookup> lookups;
  std::vector<Gradient> gradients;
  for (std::uint32_t i = 0; i < kMlperfIds.size(); ++i) {
    keys[i] = draw_keys(ids, i, samples);
    for (std::size_t at = 0; at <= keys[i].size(); at += keys[i].size() / samples)
      offsets[i].push_back(static_cast<std::int64_t>(at));
    const Table table = client.table(std::to_string(i), {kDim});
    lookups.push_back({table, keys[i], rows, {offsets[i]}});
    gradients.push_back({table, keys[i], rows, {offsets[i]}});
  }
  client.pull(lookups);
  client.push(gradients);

  const auto device = open_device("cpu");
  std::vector<double> replies;
  std::vector<double> requests;
  for (const Server& server : servers) {
    const protocol::Activity activity =
        ask_status(*connect_directly(service_of(server), Stager(*device)), "a shard",
                   options.timeout)
            .activity;
    replies.push_back(static_cast<double>(activity.bytes_sent) / 1e6);
    requests.push_back(static_cast<double>(activity.bytes_received) / 1e6);
  }
  // A process sends its shard's replies to seven workers, and its worker's requests to seven
  // shards.
  const double all_requests = std::reduce(requests.begin(), requests.end());
  std::vector<double> sent;
  std::vector<double> through_shard;
  for (std::size_t i = 0; i < servers.size(); ++i) {
    sent.push_back((kShards - 1) * replies[i] + all_requests - requests[i]);
    through_shard.push_back((kShards - 1) * (replies[i] + requests[i]));
  }
  const double mean = std::reduce(sent.begin(), sent.end()) / kShards;
  fmt::print("| {} | {:.0f} | {:.2f} | {:.2f} |\n", name, mean, std::ranges::max(sent) / mean,
             std::ranges::max(through_shard) / mean);
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  using hotrow::bench::Ids;
  try {
    const std::uint32_t samples =
        argc > 1 ? hotrow::parse_number<std::uint16_t>(argv[1]).value_or(0) : 8192;
    if (samples == 0) throw hotrow::InvalidArgument("usage: bag_traffic [SAMPLES_PER_WORKER]");
    fmt::print(
        "| Ids | MB sent by a process | Most sent, over that | Most through a shard, over that "
        "|\n|---|---|---|---|\n");
    hotrow::bench::meter("One-hot", Ids::kOneHot, samples);
    hotrow::bench::meter("Bags of Zipf ids", Ids::kZipfBags, samples);
    hotrow::bench::meter("Bags of fixed lists", Ids::kFixedLists, samples);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
