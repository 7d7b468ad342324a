// Tables are dropped, renamed, widened and given other optimizers or policies, and keep their rows.

#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

// Each test runs embedded and on three servers.
class AlterationTest : public testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  void SetUp() override {
    const auto& [device, servers] = GetParam();
    HOTROW_NEED_GPUS(device == "cuda" ? 1 : 0);
    job_ = std::make_unique<Deployed>(folder, servers, device);
  }

  Client& client() { return job_->client; }
  Table trained(const std::string& name, const TableOptions& options) {
    Table table = client().table(name, options);
    step(table);
    step(table);
    return table;
  }
  void step(const Table& table) { client().push({{table, keys, table.pull(keys)}}); }

  TemporaryFolder folder;
  const std::vector<Key> keys = key_range(-5, 60);

 private:
  std::unique_ptr<Deployed> job_;
};
INSTANTIATE_TEST_SUITE_P(, AlterationTest,
                         testing::Combine(testing::Values("cpu", "cuda"), testing::Values(0, 3)),
                         [](const auto& each) {
                           return std::get<0>(each.param) + std::to_string(std::get<1>(each.param));
                         });

std::map<Key, std::vector<float>> state_of(const Table& table) {
  std::map<Key, std::vector<float>> all;
  const auto keep = [&](std::span<const Key> some, std::span<const float> state) {
    const std::size_t width = state.size() / some.size();
    for (std::size_t i = 0; i < some.size(); ++i)
      all[some[i]].assign(state.data() + i * width, state.data() + (i + 1) * width);
  };
  for (ScanPosition position; table.scan_next_state(position, keep);) {
  }
  return all;
}

TEST_P(AlterationTest, ADroppedTableLeavesTheListAndLaterCheckpointsAndItsNameIsFree) {
  const Table old = trained("old", {.dim = 4, .policy = {.admission = 2}});
  trained("kept", {2});
  client().save(folder / "run", {.step = 1, .increments = 3});
  old.drop();
  old.drop();
  EXPECT_THAT(client().tables(), ElementsAre("kept"));
  EXPECT_THAT([&] { old.read(keys); }, fails_with<InvalidArgument>("'old' has been dropped"));
  EXPECT_THAT([&] { old.size(); }, fails_with<InvalidArgument>("'old' has been dropped"));
  const CheckpointInfo saved = client().save(folder / "run", {.step = 2, .increments = 3});
  EXPECT_EQ(
      checkpoint::Checkpoint(checkpoint::Storage::anywhere(), saved.path).manifest().tables.size(),
      1U);
  EXPECT_EQ(trained("old", {8, Adam{}}).size(), keys.size());
  EXPECT_THROW(old.read(keys), InvalidArgument);
}

TEST_P(AlterationTest, ARenamedTableKeepsItsRowsStateAndSightings) {
  const TableOptions options{.dim = 3, .optimizer = Adam{}, .policy = {.admission = 2}};
  Table table = trained("items", options);
  const Table stale = table;
  table.pull(key_range(1000, 1));
  client().push({{table, {}, {}}});
  const std::vector<float> rows = table.read(keys);
  const auto state = state_of(table);
  trained("taken", {1});
  EXPECT_THAT([&] { table.rename("taken"); }, fails_with<InvalidArgument>("'taken' already"));
  EXPECT_THAT([&] { table.rename(""); }, fails_with<InvalidArgument>("name"));

  table.rename("products");
  EXPECT_EQ(table.name(), "products");
  EXPECT_THAT(client().tables(), ElementsAre("products", "taken"));
  EXPECT_TRUE(same_bits(client().table("products", options).read(keys), rows));
  EXPECT_EQ(state_of(table), state);
  EXPECT_EQ(table.stats().steps, 3U);
  table.pull(key_range(1000, 1));
  EXPECT_EQ(table.size(), keys.size() + 1) << "that was the id's second sighting";
  EXPECT_THROW(stale.read(keys), InvalidArgument);
}

TEST_P(AlterationTest, AWidenedTableKeepsItsColumnsAndTheirState) {
  for (const Optimizer& optimizer :
       {Optimizer(Adam{}), Optimizer(RowwiseAdagrad{}), Optimizer(SGD{}),
        Optimizer(Adagrad{.initial_accumulator_value = 0.5})}) {
    Table table = trained("t", {3, optimizer});
    const std::vector<float> before = table.read(keys);
    const std::vector<float> old_state = state_of(table)[keys[0]];
    table.resize(5);

    Client fresh({.device = "cpu"});
    const Table unused = fresh.table("t", {5, optimizer});
    std::vector<float> expected = unused.pull(keys);
    for (std::size_t row = 0; row < keys.size(); ++row)
      std::copy_n(&before[3 * row], 3, &expected[5 * row]);
    EXPECT_TRUE(same_bits(table.read(keys), expected));
    std::vector<float> state = state_of(unused)[keys[0]];
    for (std::size_t at = 0; at < old_state.size(); ++at)
      state[at / 3 * 5 + at % 3] = old_state[at];
    EXPECT_EQ(state_of(table)[keys[0]], state);
    step(client().table("t", {5, optimizer}));
    EXPECT_EQ(table.stats(), (TableStats{keys.size(), 3}));
    EXPECT_THAT([&] { table.resize(4); }, fails_with<InvalidArgument>("would lose"));
    table.drop();
  }
}

TEST_P(AlterationTest, AWidenedTableTakesADeclarationWhoseInitializerDependsOnTheDim) {
  trained("t", {4, SGD{}, VarianceScaling{}}).resize(16);
  EXPECT_EQ(client().table("t", {16, SGD{}, VarianceScaling{}}).size(), keys.size());
  EXPECT_THROW(client().table("t", {16, SGD{}, Zeros{}}), InvalidArgument);
}

TEST_P(AlterationTest, AnotherKindOfOptimizerStartsAfreshAndAnotherRateDoesNot) {
  const Table table = trained("t", {2, Adam{}});
  const std::vector<float> rows = table.read(keys);
  const auto state = state_of(table);
  table.set_optimizer(Adam{.lr = 0.5});
  EXPECT_EQ(state_of(table), state);
  const Adagrad adagrad{.lr = 1, .initial_accumulator_value = 3};
  table.set_optimizer(adagrad);
  EXPECT_TRUE(same_bits(table.read(keys), rows));
  EXPECT_THAT(state_of(table)[keys[0]], ElementsAre(3, 3));
  client().push(
      {{client().table("t", {2, adagrad}), key_range(keys[0], 1), std::vector{1.F, 1.F}}});
  EXPECT_FLOAT_EQ(table.read(keys)[0], rows[0] - 0.5F);
}

TEST_P(AlterationTest, ANewPolicyAppliesToTheRowsThatAreThere) {
  const Table table = trained("t", {2, Adagrad{}});
  const auto state = state_of(table);
  table.set_policy({.precision = Precision::kBFloat16, .expiry_steps = 4, .admission = 2});
  EXPECT_EQ(state_of(table), state);
  for (const float value : table.read(keys))
    EXPECT_EQ(std::bit_cast<std::uint32_t>(value) & 0xffff, 0U);
  const std::vector<Key> hot = key_range(500, 1);
  EXPECT_THAT(table.pull(hot), ElementsAre(0, 0));
  for (int count = 0; count < 6; ++count) client().push({{table, hot, table.pull(hot)}});
  EXPECT_EQ(table.size(), 1U);
  table.set_policy({});
  table.pull(keys);
  EXPECT_EQ(table.size(), keys.size() + 1);
}

class DropTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(DropTest);

TEST_P(DropTest, ACopyThatDoesNotFitChangesNothingAndADropMakesRoomForIt) {
  const TemporaryFolder folder;
  Deployed job(folder, 2, GetParam(), {}, 4 << 20);
  const auto filled = [&](const std::string& name, std::size_t rows) {
    Table table = job.client.table(name, {64});
    for (Key first = 0; std::cmp_less(first, rows); first += 200) table.pull(key_range(first, 200));
    return table;
  };
  const Table ballast = filled("ballast", 14'000);
  Table table = filled("t", 4000);
  const std::uint64_t digest = table.digest();
  EXPECT_THAT([&] { table.resize(256); }, fails_with<OutOfMemory>("'t' stays as it is"));
  EXPECT_EQ(table.digest(), digest);
  ballast.drop();
  table.resize(256);
  EXPECT_EQ(table.size(), 4000U);
}

TEST(Alteration, ATableThatOthersAreTrainingStaysAsItIs) {
  const Cluster cluster(2);
  const std::vector<Key> keys = key_range(0, 1);
  {
    Client trainer = cluster.connect();
    trainer.push({{trainer.table("t", {1}), keys, std::vector{1.F}}});
    Client other = cluster.connect();
    EXPECT_THAT([&] { other.open_table("t").drop(); }, fails_with<InvalidArgument>("is training"));
  }
  Client first = cluster.connect({.device = "cpu", .rank = 0, .world_size = 2});
  Client second = cluster.connect({.device = "cpu", .rank = 1, .world_size = 2});
  second.push({{second.table("t", {1}), keys, std::vector{1.F}}});
  Table table = first.open_table("t");
  EXPECT_THAT([&] { table.resize(2); },
              fails_with<InvalidArgument>("middle of a step", "worker 1"));
  first.push({});
  Table same = second.open_table("t");
  table.rename("u");
  EXPECT_THAT([&] { same.read(keys); }, fails_with<InvalidArgument>("renamed to 'u'"));
  same.rename("u");
  EXPECT_EQ(same.size(), 1U) << "every worker may make the same call";
}

TEST(Alteration, ATableKeepsItsHomeUnlessItsNewNameOrPolicyRulesThatOut) {
  const TemporaryFolder folder;
  Deployed job(folder, 3);
  const std::vector<Key> keys = key_range(0, 4000);
  const auto with_home = [&](const std::string& name) {
    Table table = job.client.table(name, {64});
    std::vector<float> pooled(64);
    job.client.pull({{table, keys, pooled, {std::vector<std::int64_t>{0, 4000}}}});
    return table;
  };
  const auto expect_rows = [&](const Table& table, const std::vector<float>& rows, int holders) {
    EXPECT_EQ(3 - std::ranges::count(table.shard_sizes(), 0), holders);
    Client reader = job.cluster.connect({.device = "cpu", .read_only = true});
    EXPECT_TRUE(same_bits(reader.open_table(table.name()).read(keys), rows));
    Deployed other(folder, 2);
    other.client.restore(job.client.save("saved").path);
    EXPECT_TRUE(same_bits(other.client.open_table(table.name()).read(keys), rows));
  };
  Table table = with_home("a");
  table.resize(65);
  const std::vector<float> rows = table.read(keys);
  table.rename("b");
  expect_rows(table, rows, 1);
  with_home("c").drop();
  table.rename("c");
  expect_rows(table, rows, 3);

  const Table limited = with_home("d");
  const std::vector<float> own = limited.read(keys);
  limited.set_policy({.expiry_steps = 100});
  expect_rows(limited, own, 3);
}

}  // namespace
}  // namespace hotrow::test
