#include <cstdlib>
#include <future>
#include <limits>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;
using Offsets = std::vector<std::int64_t>;

class ClientTest : public BackEndTest {
 protected:
  static Client embedded() { return connect({.device = GetParam()}); }

  static float after_three_steps(const Optimizer& optimizer) {
    Client client = embedded();
    const Table table = client.table("t", {1, optimizer, Constant{1}});
    for (const float gradient : {0.5F, -0.25F, 0.125F}) {
      client.push({{table, Keys{7}, Floats{gradient}}});
    }
    return table.read(Keys{7})[0];
  }
};
HOTROW_ON_BOTH_BACK_ENDS(ClientTest);

// The expected values are those of torch.optim.SGD, Adagrad and SparseAdam.
TEST_P(ClientTest, OptimizersMatchPyTorch) {
  EXPECT_NEAR(after_three_steps(SGD{0.1}), 0.962500, 1e-6);
  EXPECT_NEAR(after_three_steps(Adagrad{0.1}), 0.922900, 1e-6);
  EXPECT_NEAR(after_three_steps(RowwiseAdagrad{0.1}), 0.922900, 1e-6);
  EXPECT_NEAR(after_three_steps(Adam{.lr = 0.1, .eps = 0.1}), 0.977131, 1e-6);
}

TEST_P(ClientTest, AdamLeavesAbsentRowsAloneAndCountsStepsOnEveryShard) {
  const Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect({.device = GetParam(), .sharding = Sharding::kModulo});
  const Table table = client.table("t", {1, Adam{.lr = 0.1, .eps = 1e-7}, Constant{1}});
  for (const Key key : {0, 1, 0}) client.push({{table, Keys{key}, Floats{0.5}}});
  EXPECT_THAT(table.read(Keys{0, 1}),
              ElementsAre(FloatNear(0.814155F, 1e-6F), FloatNear(0.925587F, 1e-6F)));
}

TEST_P(ClientTest, PoolsBags) {
  Client client = embedded();
  const Table table = client.table("t", {1});
  table.assign(Keys{1, 2}, Floats{10, 20});
  const auto pooled = [&](Pooling pooling, const Floats& weights) {
    Floats rows(2);
    client.read({{table, Keys{1, 2}, rows, {Offsets{0, 2, 2}, pooling, weights}}});
    EXPECT_EQ(rows[1], 0);
    return rows[0];
  };
  EXPECT_FLOAT_EQ(pooled(Pooling::kSum, {}), 30);
  EXPECT_FLOAT_EQ(pooled(Pooling::kMean, {}), 15);
  EXPECT_FLOAT_EQ(pooled(Pooling::kSqrtN, {}), 21.213203F);
  EXPECT_FLOAT_EQ(pooled(Pooling::kSum, {3, 4}), 110);
  EXPECT_FLOAT_EQ(pooled(Pooling::kMean, {3, 4}), 110.F / 7);
  EXPECT_FLOAT_EQ(pooled(Pooling::kSqrtN, {3, 4}), 22);
}

TEST_P(ClientTest, RefusesAMalformedCallBeforeAnyShardChanges) {
  const Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect({.device = GetParam()});
  const Table good = client.table("good", {1});
  const Table bad = client.table("bad", {2});
  const Keys keys = {1, 2, 3};
  const auto push_with = [&](const Gradient& second) {
    return [&] { client.push({{good, keys, Floats(3, 1)}, second}); };
  };
  const auto refused = [](const char* cause) {
    return fails_with<InvalidArgument>("'bad'", cause);
  };
  EXPECT_THAT(push_with({bad, keys, Floats(5)}), refused("take 6 values, but the span has 5"));
  EXPECT_THAT(push_with({bad, keys, Floats(6), {}, 1}), refused("stride of 1"));
  EXPECT_THAT(push_with({bad, keys, Floats(7), {}, 3}), refused("take 8 values"));
  EXPECT_THAT(push_with({bad, keys, Floats(6), {}, 0, -1.0}), refused("lr must be"));
  EXPECT_THAT(push_with({bad, keys, Floats(2), {Offsets{1, 3}}}), refused("offset 0 is 1"));
  EXPECT_THAT(push_with({bad, keys, Floats(2), {Offsets{0, 2}}}), refused("offset 1 is 2"));
  EXPECT_THAT(push_with({bad, keys, Floats(4), {Offsets{0, 9, 3}}}), refused("offset 1 is 9"));
  EXPECT_THAT(push_with({bad, keys, Floats(2), {Offsets{0, 3}, Pooling::kSum, Floats(2)}}),
              refused("3 keys but 2 weights"));
  EXPECT_THAT(push_with({bad, keys, Floats(6), {.weights = Floats(3)}}),
              refused("need bag offsets"));
  EXPECT_THAT(push_with({embedded().table("bad", {2}), keys, Floats(6)}),
              refused("another client"));
  EXPECT_EQ(good.stats(), TableStats{});
}

TEST_P(ClientTest, ThreadsCanShareAClient) {
  const Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect({.device = GetParam()});
  const Table table = client.table("t", {1, SGD{1}, Zeros{}});
  const auto work = [&](Key own) {
    for (int step = 1; step <= 20; ++step) {
      client.push({{table, Keys{0, own}, Floats{-1, -2}}});
      EXPECT_THAT(table.pull(Keys{own}), ElementsAre(2 * step));
    }
  };
  std::vector<std::future<void>> threads;
  for (const Key own : key_range(1, 4))
    threads.push_back(std::async(std::launch::async, work, own));
  for (auto& thread : threads) thread.get();
  EXPECT_THAT(table.read(Keys{0}), ElementsAre(80));
}

TEST_P(ClientTest, ManyTicketsCanBeOpenAndKeepTheirOrder) {
  Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect({.local_server = &cluster.server(1), .device = GetParam()});
  EXPECT_THAT(client.transport(), testing::StartsWith("direct+shm"));
  const Table table = client.table("t", {1, SGD{1}, Zeros{}});
  const Keys keys = key_range(0, 50);
  const Floats gradients(keys.size(), -1);
  std::vector<Floats> rows(20, Floats(keys.size()));
  std::vector<Ticket> tickets;
  for (Floats& seen : rows) {
    tickets.push_back(client.pull_async(std::vector<Lookup>{{table, keys, seen}}));
    tickets.push_back(client.push_async(std::vector<Gradient>{{table, keys, gradients}}));
  }
  for (; !tickets.empty(); tickets.pop_back()) tickets.back().wait();
  for (std::size_t step = 0; step < rows.size(); ++step) EXPECT_THAT(rows[step], Each(step));
}

TEST_P(ClientTest, DigestCoversWeightsAndStateButNotPlacement) {
  const Keys keys = key_range(-50, 100);
  const auto digest = [&](Client client, float gradient, Key erased) {
    const Table table = client.table("t", {1, Adagrad{}});
    client.push({{table, keys, Floats(100, gradient)}});
    table.assign(keys, Floats(100, 1));
    table.erase(Keys{erased});
    return table.digest();
  };
  const std::uint64_t expected = digest(connect({.device = "cpu"}), 1, 0);
  EXPECT_EQ(digest(embedded(), 1, 0), expected);
  EXPECT_EQ(digest(Cluster(3, {.device = GetParam()}).connect(), 1, 0), expected);
  EXPECT_NE(digest(embedded(), 2, 0), expected);
  EXPECT_NE(digest(embedded(), 1, 1), expected);
}

TEST_P(ClientTest, ServesAThousandTablesInOneCall) {
  const Cluster cluster(1);
  Client client = cluster.connect({.device = GetParam()});
  const Keys keys = {5};
  Floats rows(1000);
  std::vector<Lookup> lookups;
  for (float& row : rows) {
    const Constant number{static_cast<float>(lookups.size())};
    lookups.push_back(
        {client.table(std::to_string(number.value), {1, SGD{}, number}), keys, {&row, 1}});
  }
  client.pull(lookups);
  for (std::size_t i = 0; i < rows.size(); ++i) ASSERT_EQ(rows[i], i);
}

TEST(Declarations, RepeatingOneIsANoOpAndChangingOneIsAnError) {
  const Cluster cluster(2);
  Client first = cluster.connect();
  Client second = cluster.connect();
  first.table("t", {2, Adagrad{0.1}}).assign(Keys{1}, Floats{3, 4});
  EXPECT_THAT(second.table("t", {2, Adagrad{0.1}}).read(Keys{1}), ElementsAre(3, 4));
  EXPECT_THAT([&] { second.table("t", {3, Adagrad{0.1}}); },
              fails_with<InvalidArgument>("dim 2", "dim 3"));
  EXPECT_THAT([&] { second.table("t", {2, SGD{0.5}}); },
              fails_with<InvalidArgument>("Adagrad(lr=0.1", "SGD(lr=0.5)"));
}

TEST(Declarations, BadOptionsAreNamed) {
  Client client = connect({.device = "cpu"});
  const auto expect_refused = [&](const TableOptions& options, const char* cause) {
    EXPECT_THAT([&] { client.table("t", options); }, fails_with<InvalidArgument>("'t'", cause));
  };
  const float nan = std::numeric_limits<float>::quiet_NaN();
  expect_refused({0}, "dim must be from 1 to 4096, not 0");
  expect_refused({4097}, "not 4097");
  expect_refused({1, SGD{nan}}, "lr must be");
  expect_refused({1, Adagrad{.eps = 0}}, "eps must be");
  expect_refused({1, Adagrad{.initial_accumulator_value = -1}}, "accumulator");
  expect_refused({1, Adam{.beta2 = 1}}, "betas");
  expect_refused({1, SGD{}, Constant{nan}}, "finite");
  expect_refused({1, SGD{}, Uniform{1, 0}}, "negative spread");
  EXPECT_THAT([&] { client.table("", {1}); }, fails_with<InvalidArgument>("name"));
}

TEST(Connecting, BadOptionsAreNamed) {
  const auto expect_refused = [](const ClientOptions& options, const char* cause) {
    EXPECT_THAT([&] { connect(options); }, fails_with<InvalidArgument>(cause));
  };
  expect_refused({.device = "gpu"}, "not 'gpu'");
  expect_refused({.device = "cuda:99"}, "'cuda:99' is not available");
  expect_refused({.threads = -1}, "threads");
  expect_refused({.rank = 1}, "rank 1 and world size 1");
  expect_refused({.world_size = 2}, "needs servers");
  expect_refused({.timeout = std::chrono::seconds(0)}, "timeout");
  expect_refused({.servers = {"127.0.0.1"}}, "HOST:PORT");
  expect_refused({.servers = {"::1:7000"}}, "an IPv6 host goes in brackets");
}

TEST(Connecting, WorksOnAnyLoopbackAddress) {
  for (const char* host : {"localhost:0", "127.0.1.1:0"}) {
    const Server server({.listen = host, .device = "cpu"});
    EXPECT_THAT(connect({.servers = {server.address()}, .device = "cpu"}).all_gather("a"),
                ElementsAre("a"));
  }
}

TEST(Connecting, ServersMustBeListedInShardOrder) {
  Cluster cluster(2);
  EXPECT_THAT(
      [&] { connect({.servers = {cluster.server(1).address(), cluster.server(0).address()}}); },
      fails_with<InvalidArgument>("serves shard 1/2 but was listed as 0/2"));
}

TEST(Connecting, FindsServersInTheEnvironment) {
  Cluster cluster(2);
  setenv("HOTROW_SERVERS",
         (cluster.server(0).address() + ", " + cluster.server(1).address()).c_str(), 1);
  Client client = connect({.device = "cpu", .sharding = Sharding::kModulo});
  unsetenv("HOTROW_SERVERS");
  const Table table = client.table("t", {1});
  table.pull(Keys{-1, 1, 2});
  EXPECT_THAT(table.shard_sizes(), ElementsAre(1, 2));
}

TEST(Connecting, ALaunchedWorkerTakesItsRankFromTheEnvironment) {
  Cluster cluster(1);
  setenv("HOTROW_SERVERS", cluster.server(0).address().c_str(), 1);
  setenv("WORLD_SIZE", "2", 1);
  EXPECT_THAT([] { connect({.device = "cpu"}); }, fails_with<InvalidArgument>("$RANK"));
  setenv("RANK", "1", 1);
  Client launched = connect({.device = "cpu"});
  connect({.device = "cpu", .rank = 0, .world_size = 2}).close();
  for (const char* name : {"HOTROW_SERVERS", "WORLD_SIZE", "RANK"}) unsetenv(name);
  EXPECT_THAT(launched.all_gather("mine"), ElementsAre("", "mine"));
}

TEST(Closing, LaterCallsAreErrors) {
  Client client = connect({.device = "cpu"});
  const Table table = client.table("t", {1});
  client.close();
  client.close();
  EXPECT_THAT([&] { table.pull(Keys{1}); }, fails_with<InvalidArgument>("closed"));
}

}  // namespace
}  // namespace hotrow::test
