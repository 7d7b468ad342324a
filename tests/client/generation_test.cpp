// Workers that come and go, as their shards see it.

#include <future>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

// Keys 0 and 1 are on shards 0 and 1, and count the pushes that they get.
class Generations : public testing::Test {
 protected:
  Client join(std::uint64_t generation, int rank, int workers, const std::stop_token& cancel = {}) {
    return cluster.connect({.device = "cpu",
                            .rank = rank,
                            .world_size = workers,
                            .generation = generation,
                            .reduction = Reduction::kSum,
                            .sharding = Sharding::kModulo,
                            .cancel = cancel});
  }
  static Table counts(Client& client) { return client.table("t", {1, SGD{1}, Zeros{}}); }
  static void push(Client& client, float count) {
    client.push({{counts(client), key_range(0, 2), std::vector{-count, -count}}});
  }

  Cluster cluster{2};
};

TEST_F(Generations, ANewOneDropsAHalfFinishedStepAndOustsTheOld) {
  Client old = join(1, 0, 2);
  push(old, 100);
  auto waiting = std::async(std::launch::async, [&] { counts(old).pull(key_range(0, 2)); });
  Client next = join(2, 0, 1);
  EXPECT_THAT([&] { waiting.get(); }, fails_with<Unavailable>("gone on without this worker"));
  EXPECT_THAT([&] { push(old, 100); }, fails_with<Unavailable>("gone on without this worker"));
  EXPECT_THAT([&] { join(1, 1, 2); }, fails_with<Unavailable>("gone on without this worker"));
  EXPECT_EQ(next.align(1), 0U);
  push(next, 1);
  EXPECT_THAT(counts(next).pull(key_range(0, 2)), ElementsAre(1, 1));
}

TEST_F(Generations, ARepeatedStepGoesOnlyToTheShardsThatLackIt) {
  // As if a worker had died between its messages: shard 0 has applied a step, and shard 1 has not.
  const Server spare({.shard = 1, .shard_count = 2, .device = "cpu"});
  Client unlucky = connect({.servers = {cluster.server(0).address(), spare.address()},
                            .device = "cpu",
                            .generation = 1,
                            .reduction = Reduction::kSum,
                            .sharding = Sharding::kModulo});
  push(unlucky, 2);
  std::array clients = {join(2, 0, 2), join(2, 1, 2)};
  for (Client& client : clients) EXPECT_EQ(client.align(1), 0U);
  for (const float step : {1.0F, 2.0F}) {
    for (Client& client : clients) push(client, 1);
    EXPECT_THAT(counts(clients[0]).pull(key_range(0, 2)), ElementsAre(2 * step, 2 * step));
  }
}

TEST_F(Generations, AWaitCanBeCalledOff) {
  const std::stop_source cancel;
  Client client = join(1, 0, 2, cancel.get_token());
  auto waiting = std::async(std::launch::async, [&] { client.barrier(); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  cancel.request_stop();
  EXPECT_THAT([&] { waiting.get(); }, fails_with<Cancelled>("server 0"));
}

}  // namespace
}  // namespace hotrow::test
