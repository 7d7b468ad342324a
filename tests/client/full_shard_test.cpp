// A shard whose memory has gone to tables that evict, and what they give back.

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

constexpr std::size_t kShardBytes = 1 << 20;
constexpr Key kStepKeys = 40;

// Its rows differ by key, and so does their state, so that a record in the wrong place shows.
Table adagrad_table(Client& client, const std::string& name, int dim, RowPolicy policy) {
  return client.table(name, {.dim = dim, .optimizer = Adagrad{0.5}, .policy = policy});
}

Table lru_table(Client& client, const std::string& name = "t", int dim = 32) {
  return adagrad_table(client, name, dim, {.eviction = Eviction::kLeastRecent});
}

// One step, whose gradients are the rows themselves.
void train_once(Client& client, const Table& table, const std::vector<Key>& keys) {
  client.push({{table, keys, table.pull(keys)}});
}

// Trains on keys from 0 up until the table has evicted some. Returns the first that is unused.
Key fill_up(Client& client, const Table& table, Key step_keys = kStepKeys) {
  Key next = 0;
  for (; table.occupancy().evicted == 0; next += step_keys)
    train_once(client, table, key_range(next, step_keys));
  return next;
}

std::vector<Key> keys_held(const Table& table) {
  std::vector<Key> held;
  table.scan([&](std::span<const Key> keys, std::span<const float> /*rows*/) {
    held.insert(held.end(), keys.begin(), keys.end());
  });
  std::ranges::sort(held);
  return held;
}

// Whether a filled table has its newest rows, each as a CPU with no limit has it after one step,
// state and all.
void expect_newest_rows(const Table& table, Key end, Key step_keys = kStepKeys) {
  const std::vector<Key> held = keys_held(table);
  ASSERT_EQ(held.size(), table.size());
  ASSERT_GE(held.size(), static_cast<std::size_t>(step_keys));
  EXPECT_EQ(held.back(), end - 1);
  EXPECT_GE(held.front(), end - static_cast<Key>(held.size()) - step_keys);
  Client plain({.device = "cpu", .threads = 1});
  const Table twin = adagrad_table(plain, table.name(), table.dim(), {});
  train_once(plain, twin, held);
  twin.set_steps(table.stats().steps);
  EXPECT_EQ(table.digest(), twin.digest());
  EXPECT_TRUE(same_bits(table.read(held), twin.read(held)));
}

Variable variable_of(Client& client, const std::string& name, std::size_t bytes) {
  return client.variable(name, Ones{}, {.shape = Shape{static_cast<std::int64_t>(bytes / 4)}});
}

class FullShard : public BackEndTest {
 protected:
  static Client embedded() {
    return Client({.device = GetParam(), .threads = 2, .memory = kShardBytes});
  }
  static Cluster server() { return Cluster(1, {.device = GetParam(), .memory = kShardBytes}); }
};
HOTROW_ON_BOTH_BACK_ENDS(FullShard);

TEST_P(FullShard, EvictsItsOldestRowsForAVariableAndGoesOn) {
  Client client = embedded();
  const Table table = lru_table(client);
  Key end = fill_up(client, table);
  const std::uint64_t full = table.size();
  const Variable variable = variable_of(client, "w", kShardBytes / 4);
  EXPECT_THAT(table.size(), testing::AllOf(testing::Gt(full * 6 / 10), testing::Lt(full)));
  EXPECT_LE(table.occupancy().bytes, kShardBytes / 4 * 3);
  expect_newest_rows(table, end);

  for (int step = 0; step < 20; ++step, end += kStepKeys)
    train_once(client, table, key_range(end, kStepKeys));
  expect_newest_rows(table, end);
  EXPECT_EQ(table.size() + table.occupancy().evicted, static_cast<std::uint64_t>(end));
  EXPECT_THAT(variable.read().to_vector<float>(), testing::Each(1));
}

TEST_P(FullShard, TablesGetBackTheScratchOfALargeCall) {
  Client client = embedded();
  const Table table = lru_table(client);
  Key end = fill_up(client, table);
  const std::uint64_t full = table.size();
  table.pull(std::vector<Key>(1000, end - 1));
  EXPECT_LT(table.size(), full * 6 / 10);
  for (int step = 0; step < 120; ++step, end += kStepKeys)
    train_once(client, table, key_range(end, kStepKeys));
  EXPECT_GT(table.size(), full * 8 / 10);
}

TEST_P(FullShard, AnEarlierCallCostsATableThatKeepsItsRowsNoRoom) {
  const auto rows_after = [&](std::size_t repeats) {
    Client client = embedded();
    const Table table = adagrad_table(client, "t", 32, {});
    table.read(std::vector<Key>(repeats));
    table.pull(std::vector<Key>(repeats));
    EXPECT_THROW(for (Key next = 0;; next += 100) table.pull(key_range(next, 100)), OutOfMemory);
    return table.size();
  };
  EXPECT_GT(rows_after(1500), rows_after(1) * 9 / 10);
}

// At this dim, the index is about half of the table.
TEST_P(FullShard, GivesUpItsIndexToo) {
  Client client = embedded();
  const Table table = lru_table(client, "t", 1);
  const Key end = fill_up(client, table, 250);
  variable_of(client, "w", kShardBytes / 5 * 4);
  expect_newest_rows(table, end, 250);
}

TEST_P(FullShard, ShrinksATableThatARestoreMadeInOnePiece) {
  const TemporaryFolder folder;
  Client saver = embedded();
  const Key end = fill_up(saver, lru_table(saver));
  saver.save(folder.path());
  Client client = embedded();
  const Table table = lru_table(client);
  client.restore(folder.path());
  const std::uint64_t restored = table.size();
  variable_of(client, "w", kShardBytes / 2);
  EXPECT_GT(table.size(), restored / 3);
  expect_newest_rows(table, end);
}

TEST_P(FullShard, ServesALargerPullAndPushAndKeepsTheRowsThatTheyName) {
  const Cluster cluster = server();
  for (const bool is_served : {false, true}) {
    Client client = is_served ? cluster.connect() : embedded();
    const Table table = lru_table(client);
    const Key end = fill_up(client, table);
    // The oldest rows would be the first to go.
    std::vector<Key> keys = keys_held(table);
    keys.resize(400);
    const std::vector<float> before = table.read(keys);
    std::ranges::copy(key_range(end, 300), std::back_inserter(keys));
    const std::vector<float> rows = table.pull(keys);
    EXPECT_TRUE(same_bits(std::span(rows).first(before.size()), before));
    client.push({{table, keys, rows}});

    const std::vector<Key> more = key_range(-800, 800);
    const std::vector<float> values(more.size() * 32, 2);
    client.push({{table, {}, {}}});
    table.assign(more, values);
    EXPECT_TRUE(same_bits(table.read(more), values));
  }
}

TEST_P(FullShard, RefusesWhatCannotFitBeforeItEvictsAnything) {
  const Cluster cluster = server();
  for (const bool is_served : {false, true}) {
    Client client = is_served ? cluster.connect() : embedded();
    const Table table = lru_table(client);
    const Key end = fill_up(client, table);
    const Table strict = adagrad_table(client, "strict", 1024, {});
    const std::uint64_t digest = table.digest();
    const auto is_refused = fails_with<OutOfMemory>("memory limit");
    EXPECT_THAT([&] { variable_of(client, "w", kShardBytes / 16 * 15); }, is_refused);
    EXPECT_THAT([&] { table.pull(key_range(end, 2000)); }, is_refused);
    // The scratch of these two would fit, but not with their rows.
    EXPECT_THAT([&] { table.pull(key_range(end, 1400)); }, is_refused);
    EXPECT_THAT([&] { strict.pull(key_range(0, 60)); }, is_refused);
    EXPECT_THAT([&] { strict.reserve(125); }, is_refused);
    EXPECT_EQ(table.digest(), digest);
  }
}

TEST_P(FullShard, KeepsTheRowsOfAStepInFlight) {
  const Cluster cluster = server();
  Client slow = cluster.connect({.device = "cpu", .updates = Updates::kAsync});
  Client quick = cluster.connect({.device = "cpu", .updates = Updates::kAsync});
  const Table held = lru_table(slow);
  const Table busy = lru_table(quick);
  Key end = fill_up(quick, busy);
  const std::vector<Key> key{-1};
  const std::vector<float> row = held.pull(key);
  for (int step = 0; step < 40; ++step, end += kStepKeys)
    train_once(quick, busy, key_range(end, kStepKeys));
  const std::uint64_t digest = busy.digest();
  EXPECT_THROW(variable_of(quick, "w", kShardBytes / 3 * 2), OutOfMemory);
  EXPECT_EQ(busy.digest(), digest);
  variable_of(quick, "small", kShardBytes / 8);
  EXPECT_EQ(held.read(key), row);

  slow.push({{held, key, row}});
  variable_of(quick, "w", kShardBytes / 3 * 2);
}

TEST_P(FullShard, ServesALargeReadAndEvictsNothing) {
  for (const Precision payload : {Precision::kFloat32, Precision::kBFloat16}) {
    const Cluster cluster = server();
    Client client = cluster.connect({.device = "cpu", .payload = payload});
    const Table narrow = lru_table(client, "narrow", 3);
    train_once(client, narrow, key_range(0, 101));
    const Table table = lru_table(client);
    const Key end = fill_up(client, table);
    const std::uint64_t digest = table.digest();

    const std::vector<Key> few = key_range(0, 101);
    const std::vector<Key> keys = key_range(end - 3000, 3001);
    std::vector<float> few_rows(few.size() * 3);
    std::vector<float> rows(keys.size() * 32);
    client.read({{narrow, few, few_rows}, {table, keys, rows}});
    EXPECT_TRUE(same_bits(few_rows, narrow.read(few)));
    for (std::size_t first = 0; first < keys.size(); first += 100) {
      const std::size_t count = std::min<std::size_t>(100, keys.size() - first);
      ASSERT_TRUE(same_bits(std::span(rows).subspan(first * 32, count * 32),
                            table.read(std::span(keys).subspan(first, count))));
    }
    EXPECT_THAT([&] { table.read(key_range(0, 20'000)); },
                fails_with<OutOfMemory>("a reply of", "read fewer keys"));
    EXPECT_EQ(table.digest(), digest);
  }
}

TEST_P(FullShard, PoolsALargeReadAsAShardWithNoLimitDoes) {
  Client client = embedded();
  const Table table = lru_table(client);
  const Key end = fill_up(client, table);
  const std::uint64_t digest = table.digest();
  Client plain({.device = "cpu", .threads = 1});
  const Table twin = adagrad_table(plain, "t", 32, {});
  train_once(plain, twin, keys_held(table));

  Random random(1);
  std::vector<std::int64_t> offsets{0};
  while (offsets.back() < 3000) offsets.push_back(offsets.back() + random.below(20));
  std::vector<Key> keys(offsets.back());
  for (Key& key : keys) key = random.below(static_cast<std::uint32_t>(end));
  const std::vector<float> weights = random_floats(random, keys.size());
  const auto read = [&](Client& from, const Table& source) {
    constexpr std::size_t kStride = 40;
    std::vector<float> pooled((offsets.size() - 1) * kStride);
    std::vector<float> rows(keys.size() * kStride);
    from.read({{source, keys, pooled, {offsets, Pooling::kMean, weights}, kStride},
               {source, keys, rows, {}, kStride}});
    pooled.insert(pooled.end(), rows.begin(), rows.end());
    return pooled;
  };
  EXPECT_TRUE(same_bits(read(client, table), read(plain, twin)));
  EXPECT_EQ(table.digest(), digest);
}

TEST_P(FullShard, LetsATableThatKeepsItsRowsGrow) {
  const TemporaryFolder folder;
  Client saver({.device = "cpu"});
  adagrad_table(saver, "restored", 32, {}).pull(key_range(0, 500));
  saver.save(folder.path());

  Client client = embedded();
  const Table table = lru_table(client);
  const Key end = fill_up(client, table);
  const Table strict = adagrad_table(client, "strict", 32, {});
  for (Key first = 0; first < 1000; first += kStepKeys)
    train_once(client, strict, key_range(first, kStepKeys));
  EXPECT_EQ(strict.size(), 1000U);
  adagrad_table(client, "reserved", 32, {}).reserve(300);
  client.restore(folder.path());
  EXPECT_EQ(adagrad_table(client, "restored", 32, {}).size(), 500U);
  expect_newest_rows(table, end);
}

TEST_P(FullShard, GivesALateTableThatEvictsItsShare) {
  Client client = embedded();
  const Table table = lru_table(client);
  const Key end = fill_up(client, table);
  const Table late = lru_table(client, "late");
  const Key late_end = fill_up(client, late);
  EXPECT_GE(late.occupancy().bytes, kShardBytes / 16);
  EXPECT_GE(table.occupancy().bytes, kShardBytes / 3 * 2);
  expect_newest_rows(table, end);
  expect_newest_rows(late, late_end);
}

TEST_P(FullShard, TakesFromEveryTableThatEvicts) {
  Client client = embedded();
  const std::array tables{lru_table(client, "a"), lru_table(client, "b")};
  Key end = 0;
  for (; tables[1].occupancy().evicted == 0; end += kStepKeys) {
    for (const Table& table : tables) train_once(client, table, key_range(end, kStepKeys));
  }
  variable_of(client, "w", kShardBytes / 8 * 5);
  for (const Table& table : tables) expect_newest_rows(table, end);
}

TEST(CudaFullShard, MovesRowsToTheHostTierAndEvictsOnlyOnceThatIsFull) {
  HOTROW_NEED_GPUS(1);
  Client client({.device = "cuda", .memory = kShardBytes, .host_memory = kShardBytes});
  const Table table = lru_table(client);
  Key end = 0;
  for (; table.occupancy().host_bytes == 0; end += kStepKeys)
    train_once(client, table, key_range(end, kStepKeys));
  const TableOccupancy before = table.occupancy();
  variable_of(client, "first", kShardBytes / 3);
  EXPECT_LT(table.occupancy().gpu_rows, before.gpu_rows);
  EXPECT_EQ(table.occupancy().evicted, 0U);
  expect_newest_rows(table, end);

  for (; table.occupancy().evicted == 0; end += kStepKeys)
    train_once(client, table, key_range(end, kStepKeys));
  const std::uint64_t full = table.size();
  variable_of(client, "second", kShardBytes / 4);
  EXPECT_LT(table.size(), full);
  for (int step = 0; step < 10; ++step, end += kStepKeys)
    train_once(client, table, key_range(end, kStepKeys));
  expect_newest_rows(table, end);
}

}  // namespace
}  // namespace hotrow::test
