// Tables with long bags, which one shard holds whole and pools.

#include "host/device/open_device.h"
#include "tests/client/long_bags.h"

namespace hotrow::test::long_bags {
namespace {

class HomeTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(HomeTest);

TEST_P(HomeTest, PoolingGivesTheSameBitsForFewerBytes) {
  const Cluster cluster(3, {.device = GetParam()});
  const auto body = [](Worker& worker) {
    worker.train(0, 2);
    const Traffic traffic = worker.client.traffic();
    // The distinct rows of two steps would be 700 KB each way.
    EXPECT_LT(std::max(traffic.sent, traffic.received), 110'000U);
    EXPECT_EQ(worker.shards_with_bags(), 1);
  };
  EXPECT_EQ(run_job(cluster, 2, body, {.device = GetParam()}), digest_on_one_shard(2, 2));
}

TEST_P(HomeTest, EveryOtherCallFindsTheRows) {
  const Cluster cluster(2, {.device = GetParam()});
  const auto body = [](Worker& worker) {
    worker.train(0, 1);
    const Keys keys = key_range(-9, 20);
    worker.bags.assign(keys, Floats(keys.size() * kDim, 3));
    worker.bags.assign_state(keys, Floats(keys.size() * kDim, 4));
    worker.bags.erase(key_range(-2, 5));
    Step step(1, 0);
    worker.client.read(worker.requests<Lookup>(step));
    worker.client.push(worker.requests<Gradient>(step));
    std::uint64_t rows = 0;
    worker.bags.scan([&](std::span<const Key> some, auto) { rows += some.size(); });
    EXPECT_EQ(rows, worker.bags.size());
  };
  EXPECT_EQ(run_job(cluster, 1, body, {.device = GetParam()}), run_job(Cluster(0), 1, body));
}

TEST_P(HomeTest, BadOffsetsReachNoShard) {
  const Cluster cluster(2);
  Worker worker(cluster.connect({.device = GetParam()}));
  worker.train(0, 1);
  const std::uint64_t before = worker.digest();
  Step step(1, 0);
  step.offsets[5] = 1 << 30;
  const auto device = open_device(GetParam());
  const DeviceArray offsets(*device, step.offsets);
  std::vector lookups = worker.requests<Lookup>(step);
  std::vector gradients = worker.requests<Gradient>(step);
  lookups[0].bags.offsets = gradients[0].bags.offsets = offsets.span();
  const auto is_refused = fails_with<InvalidArgument>("bag offsets must");
  EXPECT_THAT([&] { worker.client.pull(lookups); }, is_refused);
  EXPECT_THAT([&] { worker.client.push(gradients); }, is_refused);
  EXPECT_EQ(worker.digest(), before);
}

TEST_P(HomeTest, ATableLeavesWhenAnotherFillsItsHome) {
  const Cluster cluster(2, {.device = GetParam(), .memory = kTightMemory});
  const auto body = [](Worker& worker) {
    worker.train(0, 2);
    const Table filler = worker.client.table("filler", {1024});
    for (std::uint64_t rows = 500; worker.shards_with_bags() == 1; rows += 100) {
      filler.reserve(rows);
      worker.client.push({});
      worker.bags.erase(Keys{-1});
    }
    worker.train(2, 3);
    EXPECT_EQ(worker.shards_with_bags(), 2);
  };
  EXPECT_EQ(run_job(cluster, 1, body), digest_on_one_shard(1, 3));
}

TEST(Home, OnlyTablesThatGainGetOne) {
  const Cluster cluster(2);
  const auto holders = [&](const std::string& name, const TableOptions& options,
                           std::uint32_t vocabulary,
                           ClientOptions client_options = {.device = "cpu"}) {
    Client client = cluster.connect(std::move(client_options));
    const Table table = client.table(name, options);
    Step step(0, 0);
    for (Key& key : step.keys) key %= vocabulary;
    client.pull(
        {{table, step.keys, std::span(step.pooled).first(kBags * options.dim), {step.offsets}}});
    return 2 - std::ranges::count(table.shard_sizes(), 0U);
  };
  EXPECT_EQ(holders("long", {kDim}, 4000), 1);
  EXPECT_EQ(holders("few ids", {kDim}, 30), 2);
  EXPECT_EQ(holders("narrow rows", {1}, 4000), 2);
  EXPECT_EQ(holders("a policy", {.dim = kDim, .policy = {.max_rows = 9000}}, 4000), 2);
  EXPECT_EQ(holders("16 bits", {kDim}, 4000, {.device = "cpu", .payload = Precision::kBFloat16}),
            2);
}

TEST(Home, TablesGoToDifferentShards) {
  const Cluster cluster(3);
  Client client = cluster.connect();
  Step step(0, 0);
  std::vector<std::uint64_t> total(3);
  for (const char* name : {"a", "b", "c"}) {
    const Table table = client.table(name, {kDim});
    client.pull({{table, step.keys, step.pooled, {step.offsets}, kStride}});
    std::ranges::transform(total, table.shard_sizes(), total.begin(), std::plus{});
  }
  EXPECT_THAT(total, testing::Each(total.front()));
}

TEST(Home, AClientThatRoundsItsPayloadsGetsTheBitsThatItWouldWithoutOne) {
  const auto digest_on = [](const Cluster& cluster) {
    Worker first(cluster.connect());
    first.train(0, 1);
    Worker rounding(cluster.connect({.device = "cpu", .payload = Precision::kFloat16}));
    rounding.train(1, 3);
    return rounding.digest();
  };
  EXPECT_EQ(digest_on(Cluster(3)), digest_on(Cluster(1)));
}

}  // namespace
}  // namespace hotrow::test::long_bags
