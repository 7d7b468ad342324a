// A table that outgrows its home leaves it, under the leases of its clients, and loses nothing.

#include <deque>
#include <thread>

#include "host/checkpoint/exchange/exchange.h"
#include "host/device/open_device.h"
#include "host/server/shard_service.h"
#include "tests/client/long_bags.h"
#include "tests/support/checkpoints.h"

namespace hotrow::test::long_bags {
namespace {

using namespace std::chrono_literals;

enum class Loop : std::uint8_t { kPlain, kAhead, kPrefetch, kLateWait, kOnlyPushes };

void train_in(Loop loop, Worker& worker, std::uint32_t steps) {
  std::deque<Step> ring;
  const auto lookups_of = [&](std::uint32_t number) {
    return worker.requests<Lookup>(ring.emplace_back(number, worker.client.rank()));
  };
  if (loop == Loop::kPlain) return worker.train(0, steps);
  worker.client.pull(lookups_of(0));
  for (std::uint32_t number = 0; number < steps; ++number, ring.pop_front()) {
    const std::vector next = lookups_of(number + 1);
    Ticket ahead;
    if (loop == Loop::kAhead) ahead = worker.client.pull_ahead(next);
    if (loop == Loop::kPrefetch) worker.client.pull(next);
    if (loop == Loop::kLateWait) ahead = worker.client.pull_async(next);
    if (loop == Loop::kOnlyPushes) std::ranges::fill(ring.back().pooled, 0.5F);
    worker.client.push(worker.requests<Gradient>(ring.front()));
    ahead.wait();
  }
}

TEST(Home, ATableThatOutgrowsItIsSpreadAndLosesNothing) {
  for (const Loop loop :
       {Loop::kPlain, Loop::kAhead, Loop::kPrefetch, Loop::kLateWait, Loop::kOnlyPushes}) {
    SCOPED_TRACE(static_cast<int>(loop));
    const auto on_one = [&](Worker& worker) { train_in(loop, worker, 70); };
    const auto on_three = [&](Worker& worker) {
      on_one(worker);
      worker.client.barrier();
      EXPECT_EQ(worker.shards_with_bags(), 3);
      EXPECT_GT(worker.bags.size() * 2 * kDim * sizeof(float), kTightMemory);
    };
    EXPECT_EQ(run_job(Cluster(3, {.device = "cpu", .memory = kTightMemory}), 2, on_three),
              run_job(Cluster(1), 2, on_one));
  }
}

TEST(Home, TablesThatFillAllHomesAtOnceAreSpread) {
  const auto digest_on = [](const Cluster& cluster) {
    Client client = cluster.connect();
    std::vector<Table> tables;
    for (const char* name : {"a", "b", "c"})
      tables.push_back(client.table(name, {kDim, Adagrad{0.1}}));
    for (std::uint32_t number = 0; number < 55; ++number) {
      Step step(number, 0);
      std::vector<Gradient> gradients;
      for (const Table& table : tables) {
        client.pull({{table, step.keys, step.pooled, {step.offsets}, kStride}});
        gradients.push_back({table, step.keys, step.pooled, {step.offsets}, kStride});
      }
      client.push(gradients);
    }
    return tables[0].digest() + tables[1].digest() + tables[2].digest();
  };
  EXPECT_EQ(digest_on(Cluster(3, {.device = "cpu", .memory = kTightMemory})),
            digest_on(Cluster(1)));
}

TEST(Home, ATableLeavesThatGrowsWithNoPush) {
  for (const bool assigns : {false, true}) {
    const Cluster cluster(3, {.device = "cpu", .memory = kTightMemory});
    Worker worker(cluster.connect());
    worker.train(0, 1);
    for (Key first = 0; first < 50'000; first += 1000) {
      const Keys keys = key_range(first, 1000);
      if (assigns) worker.bags.assign(keys, Floats(keys.size() * kDim, 1));
      if (!assigns) worker.bags.pull(keys);
    }
    EXPECT_EQ(worker.bags.size(), 50'000U);
  }
}

TEST(Home, ATableLeavesBeforeABatchThatItsHomeHasNoScratchFor) {
  const auto body = [](Worker& worker) {
    worker.train(0, 1);
    worker.client.barrier();
    Step step(1, worker.client.rank());
    step.keys.resize(30'000, 7);
    step.weights.resize(step.keys.size(), 0.001F);
    step.offsets.back() = std::ssize(step.keys);
    worker.client.pull(worker.requests<Lookup>(step));
    worker.client.push(worker.requests<Gradient>(step));
    worker.client.wait_for_step();
  };
  EXPECT_EQ(run_job(Cluster(3, {.device = "cpu", .memory = kTightMemory}), 2, body),
            run_job(Cluster(1), 2, body));
}

TEST(Home, MakesRoomForAllThatWasReserved) {
  for (const std::uint32_t steps_before : {0, 1}) {
    const Cluster cluster(4);
    Worker worker(cluster.connect());
    worker.train(0, steps_before);
    worker.bags.reserve(40'000);
    worker.train(steps_before, 2);
    const std::uint64_t bytes = worker.bags.occupancy().bytes;
    worker.bags.pull(key_range(0, 39'000));
    EXPECT_EQ(worker.shards_with_bags(), 1);
    EXPECT_EQ(worker.bags.occupancy().bytes, bytes);
  }
}

TEST(Home, ATableThatHasReservedMoreThanItCouldHoldIsSpread) {
  for (const std::uint32_t steps_before : {0, 1}) {
    const Cluster cluster(4, {.device = "cpu", .memory = kTightMemory});
    Worker worker(cluster.connect());
    worker.train(0, steps_before);
    worker.bags.reserve(45'000);
    worker.train(steps_before, 3);
    EXPECT_EQ(worker.shards_with_bags(), 4);
    EXPECT_EQ(worker.digest(), digest_on_one_shard(1, 3));
  }
}

TEST(Home, APushUnderAnEarlierLeaseCallsALeaveOff) {
  const auto body = [](Worker& worker) {
    worker.train(0, 1);
    Step step(1, worker.client.rank());
    if (worker.client.rank() == 0) worker.client.pull(worker.requests<Lookup>(step));
    // Rank 1 asks for too much once rank 0 has its lease, and rank 0 pushes while rank 1 waits.
    std::this_thread::sleep_for(worker.client.rank() == 0 ? 400ms : 200ms);
    if (worker.client.rank() == 1) worker.bags.pull(key_range(0, 10'000));
    worker.client.push(worker.requests<Gradient>(step));
    worker.train(2, 4);
  };
  EXPECT_EQ(run_job(Cluster(3, {.device = "cpu", .memory = kTightMemory}), 2, body),
            run_job(Cluster(1), 2, body));
}

// It has trained a table until its home has decided that it must leave, and can move chunks by
// hand.
class LeavingTable : public testing::Test {
 protected:
  void SetUp() override {
    worker = std::make_unique<Worker>(cluster.connect({.device = "cpu", .timeout = 2s}));
    worker->train(0, ++steps);
    const std::vector sizes = worker->bags.shard_sizes();
    home = std::ranges::max_element(sizes) - sizes.begin();
    for (std::uint32_t shard = 0; shard < 2; ++shard) {
      links.push_back(connect_directly(service_of(cluster.server(shard)), stager));
      ask(shard, protocol::Join{.session = 7, .shard = shard, .shard_count = 2, .timeout_ms = 200});
    }
    while (protocol::decode<protocol::Residence>(ask(home, protocol::AskHome{id}).head) ==
           protocol::Residence::kWhole) {
      ASSERT_LT(steps, 70U);
      worker->train(steps, steps + 1);
      ++steps;
    }
  }

  Message ask(std::size_t shard, const protocol::Request& head, Buffer payload = {}) {
    return await_reply(links[shard]->request({protocol::encode(head), std::move(payload)}), "",
                       ample());
  }
  // A client moves one chunk, takes a second, and falls silent.
  Message begin_moving() {
    const Message first = ask(home, protocol::MoveRows{id});
    ask(1 - home, protocol::LoadRows{id, steps}, first.payload);
    return ask(home,
               protocol::MoveRows{id, Sharding::kHash,
                                  protocol::decode<protocol::MovingRows>(first.head).progress});
  }

  TemporaryFolder folder;
  Cluster cluster{2, {.device = "cpu", .memory = kTightMemory, .data_dir = folder.path()}};
  std::unique_ptr<Device> device = open_device("cpu");
  Stager stager{*device};
  std::vector<std::unique_ptr<transport::Requester>> links;
  std::unique_ptr<Worker> worker;
  std::uint64_t id = make_table_spec("bags", {kDim}).id();
  std::uint32_t steps = 0;
  std::size_t home = 0;
};

TEST_F(LeavingTable, ReadsAsBeforeWhileItsRowsMoveAndAfter) {
  Worker reader(cluster.connect());
  const Keys keys = key_range(0, 3000);
  const Floats rows = reader.bags.read(keys);
  const std::uint64_t digest = reader.digest();
  const std::uint64_t size = reader.bags.size();
  ScanPosition position;
  reader.bags.scan_next(position, [](auto, auto) {});
  ASSERT_NE(begin_moving().payload.size(), 0U);
  for (const int holders : {1, 2}) {
    EXPECT_TRUE(same_bits(reader.bags.read(keys), rows));
    EXPECT_EQ(reader.digest(), digest);
    EXPECT_EQ(reader.bags.size(), size);
    EXPECT_EQ(reader.shards_with_bags(), holders);
    worker->bags.erase(Keys{-1});
  }
  EXPECT_THAT([&] { reader.bags.scan_next(position, [](auto, auto) {}); },
              fails_with<Unavailable>("scan it again"));
}

TEST_F(LeavingTable, AnotherClientTakesOverAndALateChunkIsIgnored) {
  const Message late = begin_moving();
  worker->train(steps, steps + 3);
  EXPECT_FALSE(
      protocol::decode<bool>(ask(1 - home, protocol::LoadRows{id, steps}, late.payload).head));
  EXPECT_EQ(worker->digest(), digest_on_one_shard(1, steps + 3));
}

TEST(Home, KeepsALeaseUntilItsHolderSaysThatNoWriteWillCome) {
  Cluster cluster(2, {.device = "cpu", .memory = kTightMemory});
  Worker worker(cluster.connect());
  worker.train(0, 1);
  const std::uint32_t home = worker.bags.shard_sizes()[0] == 0 ? 1 : 0;
  const std::uint64_t id = make_table_spec("bags", {kDim}).id();
  const std::unique_ptr device = open_device("cpu");
  const Stager stager(*device);
  const auto holder = connect_directly(service_of(cluster.server(home)), stager);
  const auto mover = connect_directly(service_of(cluster.server(home)), stager);
  const auto ask = [](const auto& link, const protocol::Request& head) {
    return await_reply(link->request({protocol::encode(head)}), "", ample());
  };
  for (const std::uint64_t session : {7, 8}) {
    ask(session == 7 ? holder : mover, protocol::Join{.session = session,
                                                      .shard = home,
                                                      .shard_count = 2,
                                                      .timeout_ms = 500,
                                                      .busy_timeout_ms = 60'000});
  }
  ask(holder, protocol::AskHome{id, protocol::AskHome::Purpose::kWrite});
  ask(mover, protocol::AskHome{id, protocol::AskHome::Purpose::kWrite, 1'000'000});
  for (int beat = 0; beat < 15; ++beat) {
    ask(holder, protocol::Heartbeat{true});
    ASSERT_EQ(ask(mover, protocol::MoveRows{id}).payload.size(), 0U);
    std::this_thread::sleep_for(100ms);
  }
  ask(holder, protocol::Heartbeat{false});
  EXPECT_NE(ask(mover, protocol::MoveRows{id}).payload.size(), 0U);
}

TEST(Home, ADeadClientsLeaseIsWaitedForOnlyUntilTheBusyTimeout) {
  const Cluster cluster(3, {.device = "cpu", .memory = kTightMemory});
  Worker dead(cluster.connect({.device = "cpu", .timeout = 1h}));
  Worker other(cluster.connect({.device = "cpu", .timeout = 1s, .busy_timeout = 1500ms}));
  Step step(0, 0);
  dead.client.pull(dead.requests<Lookup>(step));
  dead.client.abandon();
  EXPECT_THAT([&] { other.bags.pull(key_range(0, 20'000)); },
              fails_with<Timeout>("neither pushed nor left within 1.5 s"));
}

TEST(Home, AnIdleClientGivesUpItsLease) {
  const Cluster cluster(3, {.device = "cpu", .memory = kTightMemory});
  Worker idle(cluster.connect({.device = "cpu", .timeout = 2s, .busy_timeout = 1h}));
  Worker other(cluster.connect());
  Step step(0, 0);
  idle.client.pull(idle.requests<Lookup>(step));
  other.bags.pull(key_range(0, 20'000));
  EXPECT_EQ(other.shards_with_bags(), 3);
  idle.client.push(idle.requests<Gradient>(step));
  EXPECT_EQ(other.bags.stats().steps, 1U);
}

TEST_F(LeavingTable, IsSavedOnceInTheMiddleOfTheMove) {
  begin_moving();
  worker->client.save(folder / "saved");
  const checkpoint::Checkpoint saved(checkpoint::Storage::anywhere(), folder / "saved");
  EXPECT_EQ(saved.manifest().tables.at("bags").stats.rows, worker->bags.size());
  Client restored({.device = "cpu"});
  restored.restore(folder / "saved");
  EXPECT_EQ(Worker(std::move(restored)).digest(), digest_on_one_shard(1, steps));
}

TEST_F(LeavingTable, IsSavedOnceByServersThatStopInTheMiddleOfTheMove) {
  begin_moving();
  const std::uint64_t rows = worker->bags.size();
  for (const std::size_t shard : {0, 1}) cluster.server(shard).save_and_stop();
  Client restored({.device = "cpu"});
  const checkpoint::Checkpoint saved(checkpoint::Storage::anywhere(),
                                     restored.restore(folder / "unsaved").path);
  EXPECT_EQ(saved.manifest().tables.at("bags").stats.rows, rows);
  EXPECT_NO_THROW(checkpoint::export_weights(saved, folder / "export"));
  EXPECT_EQ(Worker(std::move(restored)).digest(), digest_on_one_shard(1, steps));
}

TEST_F(LeavingTable, LeavesAHomeThatHasNoRoomLeft) {
  const Table filler = worker->client.table("filler", {1024});
  const auto fill = [&] {
    for (std::uint64_t rows = 100;; rows += 100)
      ask(home, protocol::Reserve{make_table_spec("filler", {1024}).id(), rows});
  };
  EXPECT_THROW(fill(), OutOfMemory);
  worker->bags.erase(Keys{-1});
  EXPECT_EQ(worker->shards_with_bags(), 2);
  EXPECT_EQ(worker->digest(), digest_on_one_shard(1, steps));
}

TEST_F(LeavingTable, StaysForANewGenerationThatMayRepeatTheStep) {
  Worker next(cluster.connect({.device = "cpu", .generation = 1}));
  next.bags.erase(Keys{-1});
  EXPECT_EQ(next.shards_with_bags(), 1);
  next.train(steps, steps + 2);
  EXPECT_EQ(next.shards_with_bags(), 2);
  EXPECT_EQ(next.digest(), digest_on_one_shard(1, steps + 2));
}

}  // namespace
}  // namespace hotrow::test::long_bags
