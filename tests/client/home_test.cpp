// Tables with long bags, which one shard holds whole and pools.

#include <deque>
#include <future>
#include <thread>

#include "host/checkpoint/exchange/exchange.h"
#include "host/device/open_device.h"
#include "host/server/shard_service.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

constexpr std::size_t kDim = 128;
constexpr std::size_t kStride = kDim + 3;
constexpr std::size_t kBags = 24;
// A shard of this size has room for a table's first steps, but not for forty.
constexpr std::size_t kTightMemory = 40 << 20;

// One worker's part of a step: weighted bags and single keys of one table, and keys of another.
struct Step {
  Step(std::uint32_t number, int rank) {
    Random random(number * 8 + rank);
    // Some keys recur within a step, and in other workers' steps.
    const auto draw = [&] {
      return random.below(8) == 0 ? Key{random.below(50)} : Key{number} * 700 + random.below(4000);
    };
    while (offsets.size() <= kBags) {
      for (auto left = offsets.size() == 3 ? 0 : 20 + random.below(40); left != 0; --left)
        keys.push_back(draw());
      offsets.push_back(std::ssize(keys));
    }
    std::ranges::generate(singles, draw);
    weights = random_floats(random, keys.size());
  }

  Keys keys;
  std::vector<std::int64_t> offsets{0};
  Floats weights;
  Keys singles = Keys(kBags);
  Floats pooled = Floats(kBags * kStride);
  Floats single_rows = Floats(kBags * kDim);
  Floats other_rows = Floats(kBags * 2);
};

struct Worker {
  explicit Worker(Client connected) : client(std::move(connected)) {}

  template <class Request>
  std::vector<Request> requests(Step& step) const {
    return {{bags, step.keys, step.pooled, {step.offsets, Pooling::kSqrtN, step.weights}, kStride},
            {other, step.singles, step.other_rows},
            {bags, step.singles, step.single_rows}};
  }

  // The gradients are the rows that were pulled, so a wrong row spoils the table.
  void train(std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t number = first; number < end; ++number) {
      Step step(number, client.rank());
      client.pull(requests<Lookup>(step));
      client.push(requests<Gradient>(step));
    }
    client.wait_for_step();
  }

  std::uint64_t digest() const { return bags.digest() + other.digest(); }
  std::ptrdiff_t shards_with_bags() const {
    return std::ranges::count_if(bags.shard_sizes(), [](std::uint64_t rows) { return rows != 0; });
  }

  Client client;
  Table bags = client.table("bags", {kDim, Adagrad{0.1}});
  Table other = client.table("other", {2, SGD{0.1}});
};

// Runs the body on each worker of a job, and returns the digest that it leaves.
std::uint64_t run_job(const Cluster& cluster, int workers, const std::function<void(Worker&)>& body,
                      ClientOptions options = {.device = "cpu"}) {
  options.world_size = workers;
  std::vector<std::future<std::uint64_t>> digests;
  for (options.rank = 0; options.rank < workers; ++options.rank) {
    digests.push_back(std::async(std::launch::async, [&, options] {
      Worker worker(cluster.connect(options));
      body(worker);
      worker.client.barrier();
      const std::uint64_t digest = worker.digest();
      worker.client.barrier();
      return digest;
    }));
  }
  return digests.front().get();
}

// One shard gives no table a home.
std::uint64_t digest_on_one_shard(int workers, std::uint32_t steps) {
  return run_job(Cluster(1), workers, [&](Worker& worker) { worker.train(0, steps); });
}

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

class HomeCheckpoint : public testing::Test {
 protected:
  Cluster servers(int count, std::size_t memory = 0) const {
    return Cluster(count, {.device = "cpu", .memory = memory, .data_dir = folder.path()});
  }
  // It restores before it declares anything, as a job does.
  Client restored_on(const Cluster& cluster) const {
    Client client = cluster.connect();
    client.restore(path);
    return client;
  }
  void train_and_save(std::uint32_t steps) const {
    const Cluster cluster = servers(3);
    Worker worker(cluster.connect());
    worker.train(0, steps);
    worker.client.save(path);
  }

  TemporaryFolder folder;
  std::string path = folder / "saved";
};

TEST_F(HomeCheckpoint, OpensOnAnyNumberOfServersAndIsPooledAgain) {
  train_and_save(2);
  EXPECT_THAT(read_file(path + "/manifest.json"), testing::HasSubstr(R"("format_version": 1)"));
  for (const int count : {0, 1, 2, 3, 5}) {
    const Cluster cluster = servers(count);
    Worker worker(restored_on(cluster));
    worker.train(2, 4);
    EXPECT_EQ(worker.shards_with_bags(), 1);
    EXPECT_EQ(worker.digest(), digest_on_one_shard(1, 4));
  }
}

TEST_F(HomeCheckpoint, ATableThatNoShardHasRoomForIsSpread) {
  train_and_save(40);
  const std::uint64_t expected = digest_on_one_shard(1, 41);
  for (const bool was_whole : {false, true}) {
    const Cluster cluster = servers(3, kTightMemory);
    Worker worker(cluster.connect());
    if (was_whole) worker.train(0, 1);
    worker.client.restore(path);
    worker.train(40, 41);
    EXPECT_EQ(worker.shards_with_bags(), 3);
    EXPECT_EQ(worker.digest(), expected);
  }
}

TEST_F(HomeCheckpoint, ServersThatStartFromItHashTheTable) {
  train_and_save(2);
  const Cluster cluster(3, {.device = "cpu", .restore = path});
  Worker worker(cluster.connect());
  worker.train(2, 3);
  EXPECT_EQ(worker.shards_with_bags(), 3);
  EXPECT_EQ(worker.digest(), digest_on_one_shard(1, 3));
}

TEST_F(HomeCheckpoint, ARestoredTableThatGetsAPolicyIsSpreadFirst) {
  train_and_save(2);
  const Cluster cluster = servers(3);
  const std::uint64_t rows = Worker(restored_on(servers(0))).bags.size();
  Client client = restored_on(cluster);
  const Table table =
      client.table("bags", {.dim = kDim,
                            .optimizer = Adagrad{0.1},
                            .policy = {.eviction = Eviction::kLeastRecent, .max_rows = 2 * rows}});
  EXPECT_EQ(table.size(), rows);
  EXPECT_THAT(table.shard_sizes(), testing::Each(testing::Gt(0U)));
}

TEST_F(HomeCheckpoint, IncrementsFollowATableThatIsSpread) {
  const Cluster cluster = servers(3, kTightMemory);
  Worker worker(cluster.connect());
  for (const std::uint32_t end : {25, 50, 75}) {
    worker.train(end - 25, end);
    worker.bags.erase(key_range(Key{end} * 100, 500));
    const CheckpointInfo saved = worker.client.save(path, {.step = end, .increments = 5});
    EXPECT_EQ(saved.parent.empty(), end != 75) << "the move ends the first chain";
    EXPECT_EQ(worker.shards_with_bags() == 1, end == 25);
    const Cluster others = servers(2);
    EXPECT_EQ(Worker(restored_on(others)).digest(), worker.digest());
    // An export checks that it has found as many rows as the table has.
    EXPECT_NO_THROW(checkpoint::export_weights(
        checkpoint::Checkpoint(checkpoint::Storage::anywhere(), saved.path), folder / "export"));
  }
}

}  // namespace
}  // namespace hotrow::test
