// Versions, and the update rules that heed them.

#include <future>
#include <thread>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

auto near(const Floats& expected) {
  return testing::Pointwise(testing::FloatNear(1e-5F), expected);
}

// SGD at 0.1 on a variable of 10, 20 and 30, and on rows of 1.
struct Learner {
  Client client;
  Table table = client.table("t", {1, SGD{0.1}, Ones{}});
  Variable dense = client.variable("w", Array(Floats{10, 20, 30}), {.optimizer = SGD{0.1}});

  PushResult push(const Floats& whole, const Keys& ids = {}, const Floats& rows = {},
                  std::optional<double> lr = {}) {
    return client.push({{.table = table, .keys = ids, .rows = rows, .lr = lr}},
                       {{dense, whole, {}, lr}});
  }
  PushResult nudge() { return push({1, 0, 0}); }
  void pull() {
    table.pull(Keys{});
    client.pull_variables({});
  }
  Floats weights() const { return dense.read().to_vector<float>(); }
  Floats rows() const { return table.read(Keys{0, 1, 2, 3}); }
};

class VersionsTest : public BackEndTest {
 protected:
  // Independent workers, unless the options give a world size.
  Learner join(ClientOptions options, int servers = 1) {
    if (cluster_ == nullptr)
      cluster_ = std::make_unique<Cluster>(servers, ServerOptions{.device = GetParam()});
    options.device = GetParam();
    Learner worker{cluster_->connect(options)};
    worker.table.pull(key_range(0, 4));
    return worker;
  }
  void restart() { cluster_.reset(); }

 private:
  std::unique_ptr<Cluster> cluster_;
};
HOTROW_ON_BOTH_BACK_ENDS(VersionsTest);

TEST_P(VersionsTest, AQuorumAveragesDenseGradientsSumsRowsAndRefusesStalePushes) {
  for (const int servers : {0, 1, 3}) {
    restart();
    Learner worker = join({.updates = Updates::kQuorum, .grads_to_wait = 2}, servers);
    EXPECT_EQ(worker.push({1, 2, 3}, {3, 1, 3}, {1, 2, 3}), (PushResult{true, 0}));
    EXPECT_THAT(worker.weights(), ElementsAre(10, 20, 30));
    EXPECT_THAT(worker.rows(), ElementsAre(1, 1, 1, 1));
    EXPECT_EQ(worker.push({0, 0, 7}, {2, 2, 3}, {4, 5, 6}), (PushResult{true, 1}));
    EXPECT_EQ(worker.push({0, 0, 7}),
              (PushResult{false, 1, static_cast<unsigned>(std::max(1, servers))}));
    EXPECT_THAT(worker.weights(), near({9.95F, 19.9F, 29.5F}));
    EXPECT_THAT(worker.rows(), near({1, 0.8F, 0.1F, 0}));
  }
}

TEST_P(VersionsTest, AsyncPushesApplyAtOnceAndModulationSlowsStaleOnes) {
  for (const bool modulated : {true, false}) {
    restart();
    Learner worker = join({.updates = Updates::kAsync, .staleness_modulation = modulated});
    EXPECT_EQ(worker.push({1, 2, 3}, {3, 1, 3}, {1, 2, 3}), (PushResult{true, 1}));
    EXPECT_THAT(worker.weights(), near({9.9F, 19.8F, 29.7F}));
    EXPECT_THAT(worker.rows(), near({1, 0.8F, 1, 0.6F}));
    EXPECT_EQ(worker.push({0, 0, 7}, {2, 2, 3}, {4, 5, 6}), (PushResult{true, 2}));
    EXPECT_THAT(worker.weights(), near({9.9F, 19.8F, 29}));
    EXPECT_EQ(worker.push({0, 0, 7}), (PushResult{true, 3}));
    EXPECT_THAT(worker.weights(), near({9.9F, 19.8F, modulated ? 28.65F : 28.3F}));
    EXPECT_THAT(worker.rows(), near({1, 0.8F, 0.1F, 0}));
  }
}

TEST_P(VersionsTest, ModulationDividesTheRateByTheAge) {
  Learner worker = join({.updates = Updates::kAsync, .staleness_modulation = true}, 2);
  const auto rate = [&](std::optional<double> lr = {}) {
    const float before = worker.rows()[0];
    worker.push({0, 0, 0}, {0}, {1}, lr);
    return before - worker.rows()[0];
  };
  for (const float expected : {0.1F, 0.1F, 0.05F, 0.1F / 3, 0.025F})
    EXPECT_NEAR(rate(), expected, 1e-6);
  EXPECT_NEAR(rate(1), 0.2F, 1e-6);
  worker.pull();
  EXPECT_NEAR(rate(), 0.1F, 1e-6);
}

TEST_P(VersionsTest, AQuorumOfOneAppliesEachPushAtOnce) {
  Learner worker = join({.updates = Updates::kQuorum}, 3);
  for (std::uint64_t version = 1; version <= 3; ++version) {
    worker.pull();
    EXPECT_EQ(worker.nudge(), (PushResult{true, version}));
    EXPECT_NEAR(worker.weights()[0], 10 - 0.1 * static_cast<double>(version), 1e-5);
  }
}

TEST(Versions, AMessageOf256MiBFits) {
  const Cluster cluster(1);
  Client client = cluster.connect({.device = "cpu", .updates = Updates::kQuorum});
  constexpr std::int64_t kFloats = 64 << 20;
  const Variable large =
      client.variable("large", Zeros{}, {.shape = Shape{kFloats}, .optimizer = SGD{1}});
  EXPECT_EQ(client.push({}, {{large, Floats(kFloats, 2)}}), (PushResult{true, 1}));
  EXPECT_THAT(large.gather(Keys{0, kFloats - 1}).to_vector<float>(), ElementsAre(-2, -2));
}

TEST_P(VersionsTest, EveryAsyncShardTakesEveryPushWhateverItsAge) {
  Learner worker = join({.updates = Updates::kAsync, .sharding = Sharding::kModulo}, 3);
  for (int step = 0; step < 7; ++step) EXPECT_TRUE(worker.nudge().accepted);
  for (const Key on_shard : {0, 1, 2}) {
    Learner fresh = join({.updates = Updates::kAsync, .sharding = Sharding::kModulo});
    fresh.nudge();
    fresh.table.pull(Keys{on_shard});  // That shard alone can tell it of its own push.
    EXPECT_EQ(fresh.client.version(), 8U + static_cast<unsigned>(on_shard));
  }
}

TEST_P(VersionsTest, TheToleranceSaysHowOldAPushMayBe) {
  const ClientOptions options{.updates = Updates::kQuorum, .version_tolerance = 2};
  Learner leader = join(options, 2);
  Learner at_two = join(options);
  Learner at_three = join(options);
  for (int version = 1; version <= 5; ++version) {
    leader.pull();
    leader.nudge();
    if (version == 2) at_two.pull();
    if (version == 3) at_three.pull();
  }
  EXPECT_EQ(at_two.nudge(), (PushResult{false, 5, 2}));
  EXPECT_EQ(at_three.nudge(), (PushResult{true, 6}));
}

TEST_P(VersionsTest, AGradientIsAsOldAsTheLastPullOfItsKind) {
  Learner worker = join({.updates = Updates::kQuorum}, 2);
  Learner rival = join({.updates = Updates::kQuorum});
  rival.nudge();
  worker.table.pull(Keys{0});
  worker.dense.gather(Keys{0});
  EXPECT_FALSE(worker.nudge().accepted);
  EXPECT_TRUE(
      worker.client.push({{worker.table, Keys{0}, Floats{1}}}, {{worker.dense, Floats{1}, Keys{0}}})
          .accepted);
  worker.client.pull_variables({});
  EXPECT_FALSE(worker.nudge().accepted);
  EXPECT_TRUE(worker.client.push({}, {{worker.dense, Floats(3)}}).accepted);
}

TEST_P(VersionsTest, AnUnfilledQuorumIsAppliedWhenItsJobEnds) {
  join({.updates = Updates::kQuorum, .grads_to_wait = 2}, 2).push({100, 0, 0}, {1, 2}, {10, 20});
  const Learner next = join({.updates = Updates::kQuorum, .grads_to_wait = 2});
  EXPECT_THAT(next.weights(), near({5, 20, 30}));
  EXPECT_THAT(next.rows(), near({1, 0, -1, 1}));
}

TEST_P(VersionsTest, ARefusedWorkerComputesAgainUpToALimit) {
  Learner worker = join({.updates = Updates::kQuorum}, 2);
  Learner rival = join({.updates = Updates::kQuorum});
  int attempts = 0;
  const auto overtaken = [&](int times) {
    attempts = 0;
    const auto step = [&] {
      worker.pull();
      rival.pull();
      if (attempts++ < times) rival.client.push({});
      return worker.client.push({});
    };
    return repeat_until_accepted(step, 3);
  };
  EXPECT_EQ(overtaken(2), (PushResult{true, 3}));
  EXPECT_THAT([&] { overtaken(100); }, fails_with<Timeout>("refused as stale 3 times"));
  EXPECT_EQ(attempts, 3);
}

TEST(Versions, EveryAcceptedPushOfRacingWorkersIsOnEveryShardAndNoneStarves) {
  constexpr int kWorkers = 4;
  constexpr int kSteps = 40;
  const Cluster cluster(3);
  const Keys keys = key_range(0, 30);
  const auto work = [&](int rank) {
    Client client = cluster.connect({.device = "cpu", .updates = Updates::kQuorum});
    const Table table = client.table("t", {1, SGD{1}, Zeros{}});
    for (int step = 0; step < kSteps; ++step) {
      repeat_until_accepted([&] {
        table.pull(keys);
        if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
        return client.push({{table, keys, Floats(keys.size(), -1)}});
      });
    }
  };
  std::vector<std::future<void>> workers(kWorkers);
  for (int rank = 0; auto& each : workers) each = std::async(std::launch::async, work, rank++);
  for (auto& each : workers) each.get();
  Client reader = cluster.connect({.device = "cpu", .updates = Updates::kQuorum});
  EXPECT_THAT(reader.table("t", {1, SGD{1}, Zeros{}}).read(keys), testing::Each(kWorkers * kSteps));
}

TEST(Versions, AWorkerThatIsRefusedAgainAndAgainGoesBeforeTheOthers) {
  const Cluster cluster(2);
  Learner slow{cluster.connect({.device = "cpu", .updates = Updates::kQuorum})};
  Learner fast{cluster.connect({.device = "cpu", .updates = Updates::kQuorum})};
  const auto step_fast = [&] {
    fast.pull();
    return fast.client.push({}).accepted;
  };
  for (int refusal = 0; refusal < 3; ++refusal) {
    slow.pull();
    EXPECT_TRUE(step_fast());
    EXPECT_FALSE(slow.client.push({}).accepted);
  }
  slow.pull();
  auto overtaking = std::async(std::launch::async, step_fast);
  EXPECT_EQ(overtaking.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  EXPECT_TRUE(slow.client.push({}).accepted);
  EXPECT_FALSE(overtaking.get());
}

TEST_P(VersionsTest, ThePushThatCompletesAQuorumSuppliesTheRateAndNotLaterOnes) {
  Learner worker = join({.updates = Updates::kQuorum, .grads_to_wait = 2});
  worker.push({2, 0, 0}, {0}, {1}, 100);
  worker.push({0, 0, 0}, {}, {}, 0.5);
  EXPECT_EQ(worker.weights()[0], 9.5);
  EXPECT_EQ(worker.rows()[0], 0.5);
  worker.pull();
  // A gradient of some rows is summed, and a whole one divided though the other push lacks it.
  worker.client.push({}, {{worker.dense, Floats{0, 10, 10}}});
  worker.client.push({}, {{worker.dense, Floats{10}, Keys{2}}});
  EXPECT_THAT(worker.weights(), near({9.5F, 19.5F, 28.5F}));
}

TEST(Versions, AScheduleGetsTheVersionThatWasLastPulled) {
  Client client = connect({.device = "cpu"});
  const Schedule schedule = [](std::uint64_t version) { return version < 1000 ? 0.002 : 0.001; };
  const Table table = client.table("t", {.dim = 1, .initializer = Zeros{}, .schedule = schedule});
  const Variable variable =
      client.variable("v", Array(Floats(3)), {.optimizer = SGD{}, .schedule = schedule});
  for (int step = 0; step < 999; ++step) client.push({});
  for (const Key id : {0, 1, 2}) {
    if (id != 1) table.pull(Keys{});
    client.push({{table, Keys{id}, Floats{-1}}}, {{variable, Floats{-1}, Keys{id}}});
  }
  EXPECT_THAT(table.read(Keys{0, 1, 2}), ElementsAre(0.002F, 0.002F, 0.001F));
  EXPECT_THAT(variable.read().to_vector<float>(), ElementsAre(0.002F, 0.002F, 0.001F));
}

TEST_P(VersionsTest, SyncWorkersWithTenSevenAndNoBatchesAllFinish) {
  std::vector<Learner> workers;
  workers.reserve(3);
  for (int rank = 0; rank < 3; ++rank) workers.push_back(join({.rank = rank, .world_size = 3}, 2));
  const auto train = [&](std::size_t rank, int batches) {
    Learner& worker = workers[rank];
    Floats weights(3);
    std::vector<VariableCopy> copies = {{worker.dense, weights}};
    for (int batch = 0; batch < batches; ++batch) {
      worker.push({3, 0, 0}, {1}, {3});
      worker.client.pull_variables(copies);
      EXPECT_EQ(worker.client.version(), batch + 1U);
    }
    weights.push_back(worker.table.pull(Keys{1})[0]);
    worker.client.close();
    return weights;
  };
  auto second = std::async(std::launch::async, train, 1, 7);
  auto third = std::async(std::launch::async, train, 2, 0);
  EXPECT_THAT(train(0, 10), near({10 - 1.7F, 20, 30, 1 - 1.7F}));
  EXPECT_THAT(second.get(), near({10 - 1.4F, 20, 30, 1 - 1.4F}));
  third.get();
}

TEST(Versions, AnOptionOfAnotherRuleIsNotIgnored) {
  EXPECT_THAT([] { connect({.updates = Updates::kAsync, .grads_to_wait = 2}); },
              fails_with<InvalidArgument>("only for quorum"));
  EXPECT_THAT([] { connect({.staleness_modulation = true}); },
              fails_with<InvalidArgument>("only for async"));
  const Cluster cluster(1);
  const Client first =
      cluster.connect({.device = "cpu", .updates = Updates::kQuorum, .grads_to_wait = 2});
  EXPECT_THAT([&] { cluster.connect({.device = "cpu", .updates = Updates::kQuorum}); },
              fails_with<InvalidArgument>("quorum updates of 2", "quorum updates of 1"));
}

}  // namespace
}  // namespace hotrow::test
