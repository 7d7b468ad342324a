// Budgets, eviction and the host tier, beyond what the conformance suite's model follows.

#include <numeric>

#include "host/bench/workload.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/series.h"
#include "tests/support/checkpoints.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

constexpr RowPolicy kLru{.eviction = Eviction::kLeastRecent};

// One step, which takes 1 from each of the keys' weights.
void step_on_keys(Client& client, const Table& table, const std::vector<Key>& keys) {
  std::vector<float> rows = table.pull(keys);
  std::ranges::fill(rows, 1);
  client.push({{table, keys, rows}});
}

Table counting_table(Client& client, int dim, RowPolicy policy, const std::string& name = "t") {
  return client.table(name,
                      {.dim = dim, .optimizer = SGD{1}, .initializer = Zeros{}, .policy = policy});
}

class PolicyTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(PolicyTest);

TEST_P(PolicyTest, TheRowsThatAreSaidToFitDoAndAFullTableStaysUp) {
  for (const int dim : {4, 100}) {
    Client client({.device = GetParam(), .threads = 2, .memory = 1 << 20});
    const Table table = counting_table(client, dim, {});
    const std::uint64_t promised = table.occupancy().rows_that_fit;
    const auto fill = [&] {
      for (Key first = 0; first < 100'000; first += 40) table.pull(key_range(first, 40));
    };
    EXPECT_THAT(fill, fails_with<OutOfMemory>("table 't' cannot grow", "memory limit"));
    EXPECT_GE(table.size() + 40, promised);
    EXPECT_LE(table.size(), 2 * promised);
    EXPECT_LE(table.occupancy().bytes, 1U << 20);
    EXPECT_EQ(table.occupancy().refused_calls, 1U);
    step_on_keys(client, table, {0});
    EXPECT_THAT([&] { table.pull(key_range(0, 5000)); }, fails_with<OutOfMemory>("scratch"));
  }
}

TEST_P(PolicyTest, AStreamOfNewIdsStaysInsideTheBudgetAndKeepsTheRowsInUse) {
  for (const Eviction eviction : {Eviction::kLeastRecent, Eviction::kLeastFrequent}) {
    Client client({.device = GetParam(), .threads = 2, .memory = 1 << 20});
    const Table table = counting_table(client, 2, {.eviction = eviction});
    constexpr Key kStreamed = 300;
    for (Key step = 0; step < kStreamed; ++step) {
      std::vector<Key> keys = key_range(step * 250, 250);
      if (step % 10 == 0) keys.push_back(-1);
      step_on_keys(client, table, keys);
    }
    const TableOccupancy full = table.occupancy();
    EXPECT_LE(full.bytes, 1U << 20);
    EXPECT_GT(table.size(), kUsageSamples);
    EXPECT_EQ(table.size() + full.evicted, kStreamed * 250 + 1);
    EXPECT_EQ(table.read(std::vector<Key>{-1}).front(), -kStreamed / 10);
    // Whole steps go in order, whatever the sample was.
    const std::vector<float> kept = table.read(key_range(kStreamed * 250 - 250, 250));
    EXPECT_THAT(kept, testing::Each(-1));
    table.scan([&](std::span<const Key> keys, std::span<const float> /*rows*/) {
      const auto oldest = static_cast<Key>(kStreamed * 250 - table.size() - 250);
      for (const Key key : keys) ASSERT_TRUE(key == -1 || key >= oldest) << key;
    });
  }
}

TEST_P(PolicyTest, ACallThatEvictionCannotServeEvictsNothing) {
  Client client({.device = GetParam()});
  const Table table =
      counting_table(client, 1, {.eviction = Eviction::kLeastRecent, .max_rows = 100});
  for (Key step = 0; step < 5; ++step) step_on_keys(client, table, key_range(step * 20, 20));
  EXPECT_THAT([&] { table.pull(key_range(1000, 81)); },
              fails_with<OutOfMemory>("may hold 100", "too few can be evicted"));
  EXPECT_EQ(table.size(), 100U);
  table.pull(key_range(1000, 80));
  EXPECT_THAT(table.read(key_range(79, 2)), testing::ElementsAre(0, -1));

  const Table strict = counting_table(client, 1, {.max_rows = 2}, "strict");
  strict.pull(key_range(0, 2));
  EXPECT_THAT([&] { strict.pull(key_range(1, 2)); }, fails_with<OutOfMemory>("may hold 2"));
}

TEST_P(PolicyTest, ARowThatASlowWorkerHasPulledStaysUntilItPushes) {
  const Cluster cluster(1, {.device = GetParam()});
  Client slow = cluster.connect({.device = "cpu", .updates = Updates::kAsync});
  Client quick = cluster.connect({.device = "cpu", .updates = Updates::kAsync});
  const RowPolicy policy{.eviction = Eviction::kLeastFrequent, .max_rows = 64, .expiry_steps = 8};
  const Table held = counting_table(slow, 1, policy);
  const Table busy = counting_table(quick, 1, policy);
  const std::vector<Key> key{-1};
  // These have been pulled more often, so without protection that key would be the first to go.
  for (int step = 0; step < 3; ++step) step_on_keys(quick, busy, key_range(1000, 60));
  held.assign(key, std::vector<float>{5});
  step_on_keys(quick, busy, {});
  held.pull(key);
  for (Key step = 0; step < 12; ++step) step_on_keys(quick, busy, key_range(4 * step, 4));
  slow.push({{held, key, std::vector<float>{1}}});
  EXPECT_GT(held.occupancy().evicted, 0U);
  EXPECT_EQ(held.read(key).front(), 4);
  for (Key step = 0; step < 12; ++step) step_on_keys(quick, busy, {1});
  EXPECT_EQ(held.read(key).front(), 0);
}

TEST_P(PolicyTest, PrefetchedRowsAndThoseOfAWaitingQuorumStayToo) {
  const RowPolicy policy{.eviction = Eviction::kLeastFrequent, .max_rows = 64};
  const std::vector<Key> key{-1};
  const std::vector<float> gradient{1};
  for (const Updates updates : {Updates::kAsync, Updates::kQuorum}) {
    const bool is_quorum = updates == Updates::kQuorum;
    const Cluster cluster(1, {.device = GetParam()});
    const ClientOptions options{.device = "cpu",
                                .updates = updates,
                                .grads_to_wait = is_quorum ? 2 : 1,
                                .version_tolerance = is_quorum ? 100 : 0};
    Client slow = cluster.connect(options);
    Client quick = cluster.connect(options);
    const Table held = counting_table(slow, 1, policy);
    const Table busy = counting_table(quick, 1, policy);
    for (int step = 0; step < 8; ++step) step_on_keys(quick, busy, key_range(1000, 60));
    held.assign(key, std::vector<float>{5});
    if (!is_quorum) held.pull(std::vector<Key>{});
    held.pull(key);
    if (!is_quorum) slow.push({{held, {}, {}}});
    for (int step = 0; step < 8; ++step) step_on_keys(quick, busy, {});
    if (is_quorum) slow.push({{held, key, gradient}});
    step_on_keys(quick, busy, key_range(0, 8));
    if (!is_quorum) slow.push({{held, key, gradient}});
    EXPECT_GT(held.occupancy().evicted, 0U);
    EXPECT_EQ(held.read(key).front(), 4);
  }
}

TEST_P(PolicyTest, ATableThatEvictsLeavesRoomForSlowerOnesAndForSightings) {
  Client client({.device = GetParam(), .threads = 2, .memory = 1 << 20});
  const Table greedy = counting_table(client, 64, kLru, "greedy");
  const Table slow = counting_table(client, 2, {.eviction = kLru.eviction, .admission = 2});
  for (Key step = 0; greedy.occupancy().evicted == 0; ++step)
    step_on_keys(client, greedy, key_range(step * 50, 50));
  for (Key step = 0; step < 10; ++step) step_on_keys(client, slow, key_range(step % 5 * 50, 50));
  EXPECT_EQ(slow.size(), 250U);
  greedy.erase(key_range(0, 20'000));
  EXPECT_EQ(greedy.size(), 0U);
}

TEST_P(PolicyTest, TablesThatEvictOpenInLessMemoryAndGoOn) {
  const TemporaryFolder folder;
  for (const RowPolicy& saved_policy : {kLru, RowPolicy{}}) {
    Client saver({.device = "cpu"});
    for (const char* name : {"a", "b"}) {
      const Table table = counting_table(saver, 64, saved_policy, name);
      for (Key step = 0; step < 10; ++step) step_on_keys(saver, table, key_range(step * 400, 400));
    }
    const std::string path = saver.save(folder.path()).path;

    Client client({.device = GetParam(), .threads = 2, .memory = 1 << 20});
    const std::array tables{counting_table(client, 64, kLru, "a"),
                            counting_table(client, 64, kLru, "b")};
    client.restore(path);
    for (const Table& table : tables) {
      EXPECT_GT(table.size(), 800U);
      if (saved_policy == kLru) {
        EXPECT_THAT(table.read(key_range(3900, 100)), testing::Each(-1));
      }
    }
    for (Key step = 0; step < 20; ++step)
      step_on_keys(client, tables[0], key_range(-100 * step, 100));
  }
}

TEST_P(PolicyTest, RestoredRowsThatHaveNoAgesCanBeEvictedAtOnce) {
  const TemporaryFolder folder;
  Client saver({.device = "cpu"});
  counting_table(saver, 1, {}).pull(key_range(0, 500));
  saver.save(folder.path());
  Client client({.device = GetParam()});
  const Table table = counting_table(client, 1, {.eviction = kLru.eviction, .max_rows = 100});
  client.restore(folder.path());
  table.pull(key_range(1000, 10));
  EXPECT_THAT(table.size(), testing::AllOf(testing::Gt(80U), testing::Le(100U)));
}

TEST_P(PolicyTest, APullThatAnotherTableRefusesStillCountsAsAUseOfAdmittedRows) {
  Client client({.device = GetParam()});
  const Table admitting = counting_table(client, 1, {.expiry_steps = 4, .admission = 2});
  const Table full = counting_table(client, 1, {.max_rows = 2}, "full");
  const std::vector<Key> keys = key_range(0, 3);
  for (int step = 0; step < 2; ++step) step_on_keys(client, admitting, keys);
  for (int step = 0; step < 3; ++step) step_on_keys(client, admitting, {});
  std::vector<float> rows(keys.size());
  EXPECT_THROW(client.pull({{admitting, keys, rows}, {full, keys, rows}}), OutOfMemory);
  for (int step = 0; step < 3; ++step) step_on_keys(client, admitting, {});
  EXPECT_EQ(admitting.size(), keys.size());
}

TEST_P(PolicyTest, IdsThatAreNotAdmittedTakeNoneOfALimitedMemoryForRows) {
  Client client({.device = GetParam(), .memory = 32 << 20});
  const Table table = counting_table(client, 512, {.admission = 3});
  table.pull(key_range(0, 300));
  EXPECT_EQ(table.occupancy().bytes, 0U);
}

TEST_P(PolicyTest, SightingsAreBoundedToo) {
  Client client({.device = GetParam()});
  const Table table = counting_table(client, 1, {.max_rows = 50, .admission = 2});
  for (Key step = 0; step < 20; ++step) step_on_keys(client, table, key_range(step * 100, 100));
  table.pull(std::vector<Key>{0, 1999});
  EXPECT_EQ(table.size(), 1U);  // The first has been forgotten.
}

TEST_P(PolicyTest, SmallUpdatesToSixteenBitRowsAddUp) {
  Client client({.device = GetParam()});
  for (const Precision precision : {Precision::kFloat16, Precision::kBFloat16}) {
    const Table table = client.table(
        std::to_string(static_cast<int>(precision)),
        {.dim = 16, .optimizer = SGD{1e-4}, .initializer = Constant{3}, .policy = {precision}});
    const std::vector<Key> keys = key_range(0, 200);
    for (int step = 0; step < 50; ++step) step_on_keys(client, table, keys);
    // Rounding to the nearest would have left every one at 3.
    const std::vector<float> rows = table.read(keys);
    EXPECT_NEAR(std::accumulate(rows.begin(), rows.end(), 0.0) / 3200, 3 - 0.005, 5e-4);
  }
}

TEST_P(PolicyTest, SixteenBitRowsSuitEveryOptimizerAsOnTheCpu) {
  const auto digest_on = [](const std::string& device, OptimizerKind kind) {
    Client client({.device = device});
    const Table table = client.table("t", {.dim = 6,
                                           .optimizer = make_optimizer(kind, 0.1, {0.01}),
                                           .policy = {Precision::kBFloat16}});
    const std::vector<float> before = table.pull(key_range(0, 9));
    for (int step = 0; step < 3; ++step) step_on_keys(client, table, key_range(0, 9));
    EXPECT_NE(table.read(key_range(0, 9)), before);
    return table.digest();
  };
  for (int kind = 0; kind <= static_cast<int>(OptimizerKind::kFtrl); ++kind)
    EXPECT_EQ(digest_on(GetParam(), OptimizerKind(kind)), digest_on("cpu", OptimizerKind(kind)));
}

TEST_P(PolicyTest, AgesCountsAndSightingsSurviveIncrementalCheckpoints) {
  const TemporaryFolder folder;
  const auto declare = [](Client& client) {
    return std::array{counting_table(client, 3, {Precision::kFloat16, {}, 0, 6, 3}, "admitting"),
                      counting_table(client, 1, {{}, Eviction::kLeastFrequent, 100}, "evicting")};
  };
  const auto train = [&](Client& client, std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t step = first; step < end; ++step) {
      Random random(step);
      std::vector<Key> keys(30);
      for (Key& key : keys) key = 2 * step + random.below(1 + random.below(120));
      for (const Table& table : declare(client)) step_on_keys(client, table, keys);
    }
  };
  Client whole({.device = "cpu"});
  for (std::uint32_t step = 10; step <= 30; step += 10) {
    train(whole, step - 10, step);
    EXPECT_EQ(whole.save(folder / "run", {.step = step, .increments = 2}).parent.empty(),
              step == 10);
  }
  train(whole, 30, 36);

  for (const bool declares_first : {false, true}) {
    Client resumed({.device = GetParam()});
    if (declares_first) train(resumed, 50, 52);
    resumed.restore(folder / "run");
    resumed.save(folder / "again");
    resumed.restore(folder / "again");
    train(resumed, 30, 36);
    for (const std::size_t i : {0, 1})
      EXPECT_EQ(declare(resumed)[i].digest(), declare(whole)[i].digest());
  }
  const Cluster cluster(3, {.device = GetParam(), .data_dir = folder.path()});
  Client sharded = cluster.connect();
  sharded.restore("run");
  train(sharded, 30, 36);
  EXPECT_EQ(declare(sharded)[0].digest(), declare(whole)[0].digest());

  const std::string exported =
      export_weights(open_newest(checkpoint::Storage::anywhere(), folder / "run"), folder / "out");
  EXPECT_THAT(read_file(exported), testing::Not(testing::HasSubstr("sightings")));
}

TEST_P(PolicyTest, ACheckpointOpensUnderAnotherPolicyWithAllItsRows) {
  const TemporaryFolder folder;
  const auto declare = [](Client& client, RowPolicy policy) {
    return client.table("t", {.dim = 5, .optimizer = Adam{}, .policy = policy});
  };
  Client saver({.device = "cpu"});
  const Table saved = declare(saver, {Precision::kBFloat16, Eviction::kLeastRecent});
  step_on_keys(saver, saved, key_range(0, 50));
  saver.save(folder.path());
  for (const bool declares_first : {false, true}) {
    Client client({.device = GetParam()});
    if (declares_first) declare(client, {.max_rows = 10});
    client.restore(folder.path());
    EXPECT_EQ(declare(client, {.max_rows = 10}).digest(), saved.digest());
    EXPECT_THAT([&] { declare(client, kLru); },
                fails_with<InvalidArgument>("at most 10 rows", "LRU"));
  }
}

TEST(Policy, WrongOptionsAreNamed) {
  Client client({.device = "cpu"});
  EXPECT_THAT([&] { counting_table(client, 1, {.admission = 0}); },
              fails_with<InvalidArgument>("table 't'", "admission must be from 1"));
  EXPECT_THAT([&] { counting_table(client, 1, {.expiry_steps = ~0U}); },
              fails_with<InvalidArgument>("expiry_steps"));
  EXPECT_THAT([&] { counting_table(client, 1, {}, "t/sightings"); },
              fails_with<InvalidArgument>("kept for admission"));
  EXPECT_THAT([] { Client({.device = "cpu", .host_memory = 1 << 20}); },
              fails_with<InvalidArgument>("--memory"));
}

TEST(CudaTier, RestoredTablesShareTheGpuAndHotRowsFillItsFreePlaces) {
  HOTROW_NEED_GPUS(1);
  const TemporaryFolder folder;
  Client saver({.device = "cpu"});
  for (const char* name : {"a", "b"})
    step_on_keys(saver, counting_table(saver, 64, {}, name), key_range(0, 3000));
  saver.save(folder.path());
  Client client({.device = "cuda", .memory = 1 << 20, .host_memory = 8 << 20});
  client.restore(folder.path());
  const Table table = counting_table(client, 64, {}, "b");
  ASSERT_GT(table.occupancy().gpu_rows, 500U);

  table.erase(key_range(50, 2950));
  for (int pull = 0; pull < 20; ++pull) table.pull(key_range(0, 50));
  const std::uint64_t before = table.occupancy().gpu_hits;
  EXPECT_THAT(table.pull(key_range(0, 50)), testing::Each(-1));
  EXPECT_EQ(table.occupancy().gpu_hits - before, 50U);
  for (Key first = 50; first < 3000; first += 50) step_on_keys(client, table, key_range(first, 50));
  EXPECT_THAT(table.read(key_range(0, 60)), testing::Each(-1));
  EXPECT_EQ(table.size(), 3000U);
}

TEST(CudaTier, ATenthOfTheRowsCatchesNearlyWhatTheBestTenthWould) {
  HOTROW_NEED_GPUS(1);
  Client client({.device = "cuda", .memory = 512 << 10, .host_memory = 64 << 20});
  const Table table = counting_table(client, 16, {});
  constexpr std::uint32_t kKeysInPull = 250;
  // Popularity is scattered over the rows, so those that come first are no better than the rest.
  std::uint32_t rows = 0;
  for (; table.occupancy().host_bytes == 0 || rows < 10 * table.occupancy().gpu_rows;
       rows += kKeysInPull) {
    std::vector<Key> keys(kKeysInPull);
    for (std::uint32_t i = 0; i < kKeysInPull; ++i) keys[i] = bench::key_of(0, rows + i);
    table.pull(keys);
  }
  const std::uint64_t places = table.occupancy().gpu_rows;
  double best = 0;
  double all = 0;
  for (std::uint32_t rank = 1; rank <= rows; ++rank) {
    all += std::pow(rank, -1.05);
    if (rank == places) best = all;
  }

  const std::vector<Key> stream =
      bench::Batches({.tables = 1, .rows = rows, .batch = kKeysInPull, .batches = 600}, 0).keys();
  TableOccupancy warm;
  for (std::size_t first = 0; first < stream.size(); first += kKeysInPull) {
    if (first == 400UL * kKeysInPull) warm = table.occupancy();
    table.pull(std::span(stream).subspan(first, kKeysInPull));
  }
  const TableOccupancy end = table.occupancy();
  const double hit_rate = static_cast<double>(end.gpu_hits - warm.gpu_hits) / (200 * kKeysInPull);
  std::cout << places << " of " << rows << " rows on the GPU: " << hit_rate << " against "
            << best / all << '\n';
  EXPECT_EQ(table.size(), rows);
  EXPECT_GT(hit_rate, best / all - 0.05);
}

}  // namespace
}  // namespace hotrow::test
