// Shards note changes as they happen, and an incremental checkpoint must miss none of them.

#include <thread>

#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using enum checkpoint::PartKind;

class IncrementTest : public BackEndTest {
 protected:
  CheckpointInfo save(Client& client) {
    return client.save(path, {.step = ++saves_, .increments = 100});
  }

  // The manifest must count the rows rightly too, since exports and restores go by that.
  void expect_saved(const std::vector<Table>& tables) const {
    Client restored({.device = "cpu"});
    restored.restore(path);
    const checkpoint::Checkpoint newest = open_newest(checkpoint::Storage::anywhere(), path);
    for (const Table& table : tables) {
      EXPECT_EQ(restored.open_table(table.name()).digest(), table.digest()) << table.name();
      EXPECT_EQ(newest.manifest().tables.at(table.name()).stats.rows, table.size());
    }
  }

  TemporaryFolder folder;
  const std::string path = folder / "run";

 private:
  std::uint64_t saves_ = 0;
};
HOTROW_ON_BOTH_BACK_ENDS(IncrementTest);

void step_on(Client& client, const Table& table, const std::vector<Key>& keys) {
  client.push({{table, keys, table.pull(keys)}});
}

TEST_P(IncrementTest, ChangesSurviveGrowthEvictionShrinkingAndTheHostTier) {
  for (const std::size_t host_memory : {0, 1 << 20}) {
    Client client({.device = GetParam(), .memory = 1 << 20, .host_memory = host_memory});
    const std::vector tables{
        client.table("evicts", {64, Adagrad{}, {}, 0, {}, false, {{}, Eviction::kLeastRecent}}),
        client.table("admits", {2, Adam{}, {}, 0, {}, false, {.expiry_steps = 4, .admission = 2}}),
        client.table("grows", {32, SGD{.lr = 0.1}})};
    if (host_memory != 0) std::filesystem::remove_all(path);
    Random random(1);
    for (std::uint32_t step = 0; step < 36; ++step) {
      std::vector<Key> keys(120);
      for (Key& key : keys) key = random.below(2) == 0 ? random.below(60) : random.below(100'000);
      for (const Table& table : tables) step_on(client, table, keys);
      for (const Table& table : tables) table.erase(key_range(random.below(60), 4));
      if (step % 6 != 5) continue;
      EXPECT_EQ(save(client).parent.empty(), step == 5);
      expect_saved(tables);
    }
    if (host_memory == 0) {
      EXPECT_GT(tables[0].occupancy().evicted, 0U);
    }
  }
}

TEST_P(IncrementTest, ARowThatCameAndWentBetweenSavesIsInNeither) {
  Client client({.device = GetParam()});
  const Table table = client.table("t", {1});
  table.pull(key_range(0, 100));
  save(client);
  table.pull(key_range(100, 50));
  table.erase(key_range(90, 60));
  const std::string second = save(client).path;
  EXPECT_EQ(count_in(second, kRows), 0U);
  EXPECT_EQ(count_in(second, kRemovals), 10U);
}

TEST_P(IncrementTest, TheSameKeysPushedOnBothSidesOfASaveAreInBoth) {
  Client client({.device = GetParam()});
  const Table table = client.table("t", {1});
  for (int round = 0; round < 3; ++round) {
    step_on(client, table, key_range(0, 100));
    EXPECT_EQ(count_in(save(client).path, kRows), 100U);
  }
  expect_saved({table});
}

TEST_P(IncrementTest, ANewTableJoinsAnIncrementAndAClearedOneEndsTheChain) {
  Deployed job(folder, 2, GetParam());
  const Table first = job.client.table("first", {1});
  first.pull(key_range(0, 100));
  save(job.client);
  const Table second = job.client.table("second", {1});
  second.pull(key_range(0, 10));
  EXPECT_NE(save(job.client).parent, "");
  expect_saved({first, second});
  first.clear();
  EXPECT_EQ(save(job.client).parent, "");
  second.erase(key_range(0, 3));
  EXPECT_NE(save(job.client).parent, "");
  expect_saved({first, second});
}

TEST(Increment, WhatChangesBetweenASavesTurnsIsInThatOneOrTheNext) {
  const TemporaryFolder folder;
  Deployed job(folder, 1, "cpu", {.updates = Updates::kAsync});
  const TableOptions options{1024};
  const Table table = job.client.table("t", options);
  table.pull(key_range(0, 8000));
  std::jthread writer([&](const std::stop_token& stop) {
    Client other = job.cluster.connect({.device = "cpu", .updates = Updates::kAsync});
    const Table same = other.table("t", options);
    for (Random random(1); !stop.stop_requested();) {
      step_on(other, same, key_range(random.below(12'000), 40));
      same.erase(key_range(random.below(12'000), 40));
    }
  });
  for (std::uint64_t step = 1; step <= 6; ++step) {
    if (step == 6) writer = {};
    job.client.save("run", {.step = step, .increments = 9});
    Client restored({.device = "cpu"});
    restored.restore(folder / "run");
    const checkpoint::Checkpoint newest =
        open_newest(checkpoint::Storage::anywhere(), folder / "run");
    const Table copy = restored.table("t", options);
    EXPECT_EQ(newest.manifest().tables.at("t").stats.rows, copy.size());
    if (step != 6) continue;
    EXPECT_EQ(newest.chain().size(), 6U);
    EXPECT_EQ(copy.digest(), table.digest());
  }
}

}  // namespace
}  // namespace hotrow::test
