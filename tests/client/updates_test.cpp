// Several workers on the same servers.

#include <future>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

struct Worker {
  Client client;
  Table table = client.table("t", {1, SGD{1}, Zeros{}});

  void push(const Keys& keys, const Floats& gradients) { client.push({{table, keys, gradients}}); }
};

class UpdatesTest : public BackEndTest {
 protected:
  std::vector<Worker> start(int world_size, ClientOptions options = {}, std::size_t memory = 0) {
    if (cluster_ == nullptr) {
      cluster_ =
          std::make_unique<Cluster>(2, ServerOptions{.device = GetParam(), .memory = memory});
    }
    options.device = "cpu";
    options.world_size = world_size;
    std::vector<Worker> workers;
    for (options.rank = 0; options.rank < world_size; ++options.rank) {
      workers.push_back({cluster_->connect(options)});
    }
    return workers;
  }

  const Cluster& cluster() const { return *cluster_; }

 private:
  std::unique_ptr<Cluster> cluster_;
};
HOTROW_ON_BOTH_BACK_ENDS(UpdatesTest);

TEST_P(UpdatesTest, SyncAveragesOnceEveryWorkerHasPushed) {
  auto workers = start(2);
  workers[0].push({1, 2, 1}, {1, 2, 3});
  EXPECT_THAT(workers[0].table.read(Keys{1, 2}), ElementsAre(0, 0));
  EXPECT_THAT(workers[1].table.pull(Keys{1, 2}), ElementsAre(0, 0));
  workers[1].push({1, 3}, {4, 6});
  EXPECT_THAT(workers[0].table.pull(Keys{1, 2, 3}), ElementsAre(-4, -1, -3));
  EXPECT_EQ(workers[0].table.stats().steps, 1U);
}

TEST_P(UpdatesTest, NobodyWaitsForAPausedWorker) {
  auto workers = start(2, {.timeout = 1s});
  workers[1].client.pause();
  workers[0].push({1}, {4});
  EXPECT_THAT(workers[0].table.pull(Keys{1}), ElementsAre(-2));
  EXPECT_THAT(workers[0].client.all_gather("a"), ElementsAre("a", ""));
  EXPECT_THAT([&] { workers[1].push({1}, {4}); }, fails_with<InvalidArgument>("has paused"));

  workers[1].client.unpause();
  auto gathered = std::async(std::launch::async, [&] { return workers[1].client.all_gather("c"); });
  EXPECT_THAT(workers[0].client.all_gather("b"), ElementsAre("b", "c"));
  EXPECT_THAT(gathered.get(), ElementsAre("b", "c"));
  workers[0].push({1}, {4});
  EXPECT_THAT([&] { workers[0].client.wait_for_step(); }, fails_with<Timeout>("worker 1"));
}

TEST_P(UpdatesTest, AGatherInAStepLeavesOutThoseThatPush) {
  auto workers = start(3);
  for (std::size_t step = 0; step < 2; ++step) {
    const auto gather_and_push = [&](std::size_t rank) {
      auto values = workers[rank].client.gather_in_step(std::to_string(rank + 10 * step));
      workers[rank].push({1}, {3});
      return values;
    };
    auto first = std::async(std::launch::async, gather_and_push, 0);
    workers[1].push({}, {});
    const auto expected = ElementsAre(std::to_string(10 * step), "", std::to_string(2 + 10 * step));
    EXPECT_THAT(gather_and_push(2), expected);
    EXPECT_THAT(first.get(), expected);
  }
  workers[1].client.wait_for_step();
  EXPECT_THAT(workers[1].table.read(Keys{1}), ElementsAre(-4));
}

TEST_P(UpdatesTest, SyncSumsInRankOrderWhateverTheOrderOfArrival) {
  auto workers = start(3, {.reduction = Reduction::kSum});
  // Only (1e8 - 1e8) + 1 keeps the 1.
  workers[2].push({5}, {1});
  workers[0].push({5}, {1e8});
  workers[1].push({5}, {-1e8});
  EXPECT_THAT(workers[0].table.pull(Keys{5}), ElementsAre(-1));
}

TEST_P(UpdatesTest, APullAfterAPushWaitsForTheUpdate) {
  auto workers = start(2);
  workers[0].push({1}, {2});
  auto pull = std::async(std::launch::async, [&] { return workers[0].table.pull(Keys{1}); });
  EXPECT_EQ(pull.wait_for(100ms), std::future_status::timeout);
  workers[1].client.push({});
  EXPECT_THAT(pull.get(), ElementsAre(-1));
}

TEST_P(UpdatesTest, AsyncAppliesOnArrival) {
  auto workers = start(2, {.updates = Updates::kAsync});
  workers[0].push({1}, {2});
  workers[0].push({1}, {3});
  EXPECT_THAT(workers[1].table.pull(Keys{1}), ElementsAre(-5));
}

TEST_P(UpdatesTest, NobodyWaitsForAWorkerThatHasLeft) {
  auto workers = start(2);
  workers[0].push({1}, {2});
  workers[1].client.close();
  workers[0].push({1}, {4});
  EXPECT_THAT(workers[0].table.pull(Keys{1}), ElementsAre(-3));
  EXPECT_THAT(workers[0].client.all_gather("a"), ElementsAre("a", ""));
}

TEST_P(UpdatesTest, AllGatherSharesEveryValue) {
  auto workers = start(2);
  for (const std::string& value : {std::string("b"), std::string(100'000, 'x')}) {
    auto other =
        std::async(std::launch::async, [&] { return workers[1].client.all_gather(value); });
    EXPECT_THAT(workers[0].client.all_gather("a"), ElementsAre("a", value));
    EXPECT_THAT(other.get(), ElementsAre("a", value));
  }
}

TEST_P(UpdatesTest, AWaitThatTimesOutNamesTheMissingWorkers) {
  auto workers = start(4, {.timeout = 2s});
  workers[0].push({1}, {1});
  workers[2].push({1}, {1});
  auto barrier = std::async(std::launch::async, [&] { workers[1].client.barrier(); });
  EXPECT_THAT([&] { workers[0].table.pull(Keys{1}); },
              fails_with<Timeout>("workers 1, 3 did not push"));
  EXPECT_THAT([&] { barrier.get(); },
              fails_with<Timeout>("workers 0, 2, 3 did not reach a barrier"));
}

TEST_P(UpdatesTest, EveryWorkerHearsOfAStepThatFailed) {
  auto workers = start(2, {}, 4 << 20);
  const Table wide = workers[0].client.table("wide", {kMaxDim});
  workers[0].client.push({{wide, key_range(0, 440), Floats(std::size_t{440} * kMaxDim)}});
  const auto is_full = fails_with<OutOfMemory>("a step was not applied", "'wide'");
  EXPECT_THAT([&] { workers[1].client.push({}); }, is_full);
  EXPECT_THAT([&] { workers[0].table.pull(key_range(0, 10)); }, is_full);
  EXPECT_EQ(wide.size(), 0U);
}

TEST_P(UpdatesTest, APushThatBringsNewsOfAFailedStepStillCounts) {
  auto workers = start(2, {}, 4 << 20);
  const Table wide = workers[0].client.table("wide", {kMaxDim});
  workers[0].client.push({{wide, key_range(0, 440), Floats(std::size_t{440} * kMaxDim)}});
  EXPECT_THROW(workers[1].client.push({}), OutOfMemory);
  EXPECT_THAT([&] { workers[0].push({1}, {2}); }, fails_with<OutOfMemory>("do not repeat"));
  workers[1].client.push({});
  EXPECT_THAT(workers[0].table.pull(Keys{1}), ElementsAre(-1));
}

TEST_P(UpdatesTest, AReadOvertakesEverythingThatWaitsForAStep) {
  auto workers = start(2);
  Worker& early = workers[0];
  const Keys keys = key_range(0, 20);
  early.push({1}, {2});
  auto held = std::async(std::launch::async, [&] {
    std::vector<Floats> rows(12, Floats(keys.size()));
    std::vector<Ticket> tickets;
    tickets.reserve(rows.size());
    for (Floats& each : rows)
      tickets.push_back(early.client.pull_async({{{early.table, keys, each}}}));
    for (Ticket& ticket : tickets) ticket.wait();
  });
  auto second_push = std::async(std::launch::async, [&] { early.client.push({}); });
  EXPECT_EQ(held.wait_for(200ms), std::future_status::timeout);
  EXPECT_THAT(early.table.read(keys), testing::Each(0));
  workers[1].client.push({});
  workers[1].client.close();
  held.get();
  second_push.get();
}

TEST_P(UpdatesTest, ABarrierCanBeRepeatedAfterItTimesOut) {
  auto workers = start(2, {.timeout = 1s});
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { workers[0].client.barrier(); },
                fails_with<Timeout>("worker 1 did not reach"));
  }
  auto late = std::async(std::launch::async, [&] { return workers[1].client.all_gather("b"); });
  EXPECT_THAT(workers[0].client.all_gather("a"), ElementsAre("a", "b"));
  EXPECT_THAT(late.get(), ElementsAre("a", "b"));
}

TEST_P(UpdatesTest, ClientsMustAgreeWithTheRunningJob) {
  const auto workers = start(2);
  const auto expect_refused = [&](const ClientOptions& options, const char* cause) {
    EXPECT_THAT([&] { cluster().connect(options); }, fails_with<InvalidArgument>(cause));
  };
  expect_refused({.world_size = 2, .updates = Updates::kAsync}, "its job has sync updates");
  expect_refused({.world_size = 3}, "world size 2, not 3");
  expect_refused({.rank = 1, .world_size = 2}, "already has a worker of rank 1");
}

TEST_P(UpdatesTest, TheNextJobKeepsTheRowsButNotAHalfFinishedStep) {
  {
    auto workers = start(3);
    workers[0].table.assign(Keys{1}, Floats{10});
    workers[0].push({1}, {100});
    try {
      const Worker crashing = std::move(workers[1]);
      throw std::runtime_error("a worker fails without leaving");
    } catch (const std::runtime_error&) {
      workers.clear();
    }
  }
  std::this_thread::sleep_for(200ms);  // for the servers to notice
  auto workers = start(2);
  workers[0].push({1}, {2});
  workers[1].push({1}, {2});
  EXPECT_THAT(workers[0].table.pull(Keys{1}), ElementsAre(8));
}

}  // namespace
}  // namespace hotrow::test
