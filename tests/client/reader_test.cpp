// A read-only client attaches beside any job or none, and changes nothing.

#include <thread>

#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

const ClientOptions kReader{.device = "cpu", .read_only = true};

class ReaderTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(ReaderTest);

TEST_P(ReaderTest, OneThatComesFirstReadsWhatAJobOfAnyRulesThenTrains) {
  const Cluster cluster(3, {.device = GetParam()});
  Client reader = cluster.connect({.device = GetParam(), .read_only = true});
  EXPECT_THAT(reader.tables(), ElementsAre());
  std::vector<Client> workers;
  std::vector<Table> tables;
  const std::vector<Key> keys = key_range(-20, 50);
  for (const int rank : {0, 1}) {
    workers.push_back(cluster.connect(
        {.device = "cpu", .rank = rank, .world_size = 2, .sharding = Sharding::kModulo}));
    tables.push_back(workers.back().table("items", {4, Adagrad{}, Normal{}, 7}));
    workers.back().table("gated", {.dim = 1, .policy = {.admission = 2}});
    workers.back().variable("bias", Array(std::vector{1.F, 2.F}), {.partitioner = FixedShards{2}});
  }
  for (const int rank : {0, 1})
    workers[rank].push({{tables[rank], keys, std::vector<float>(200, 1)}});
  workers[0].wait_for_step();

  EXPECT_THAT(reader.tables(), ElementsAre("gated", "items"));
  const Table items = reader.open_table("items");
  EXPECT_EQ(items.dim(), 4);
  EXPECT_TRUE(same_bits(items.read(keys), tables[0].read(keys)));
  EXPECT_EQ(items.digest(), tables[0].digest());
  EXPECT_THAT(reader.open_variable("bias").read().to_vector<float>(), ElementsAre(1, 2));
  EXPECT_EQ(reader.world_size(), 1);
}

TEST(Reader, WrongNamesAndShapesAreRefusedAndMakeNothing) {
  const Cluster cluster(2);
  Client trainer = cluster.connect();
  trainer.table("items", {4});
  trainer.variable("bias", Zeros{}, {.shape = Shape{2}});
  Client reader = cluster.connect(kReader);
  EXPECT_THAT([&] { reader.open_table("itmes"); },
              fails_with<InvalidArgument>("no table 'itmes'", "'items'"));
  EXPECT_THAT([&] { reader.table("itmes", {4}); }, fails_with<InvalidArgument>("no table 'itmes'"));
  EXPECT_THAT([&] { reader.table("items", {5}); }, fails_with<InvalidArgument>("dim 4, not 5"));
  EXPECT_THAT([&] { reader.open_variable("b"); }, fails_with<InvalidArgument>("no variable 'b'"));
  EXPECT_THAT([&] { reader.variable("bias", Zeros{}, {.shape = Shape{3}}); },
              fails_with<InvalidArgument>("float32[2], not float32[3]"));
  EXPECT_EQ(reader.table("items", {4, Adam{}, Zeros{}}).dim(), 4);
  EXPECT_THAT(trainer.tables(), ElementsAre("items"));
  EXPECT_THAT([] { Client alone(kReader); }, fails_with<InvalidArgument>("needs servers"));
}

TEST(Reader, EveryCallThatWouldChangeSomethingIsRefused) {
  const TemporaryFolder folder;
  Deployed job(folder, 2);
  SmallModel model(job.client);
  model.steps(0, 3);
  job.client.save("saved");
  const std::uint64_t digest = model.digest();

  Client reader = job.cluster.connect(kReader);
  const Table table = reader.open_table(model.tables().front().name());
  const Variable variable = reader.open_variable(model.variables().front().name());
  const std::vector<Key> keys{123'456};
  const std::vector<float> row(static_cast<std::size_t>(table.dim()));
  const std::vector<std::function<void()>> calls{[&] { table.pull(keys); },
                                                 [&] { table.assign(keys, row); },
                                                 [&] { table.erase(keys); },
                                                 [&] { table.clear(); },
                                                 [&] { table.reserve(10); },
                                                 [&] { table.set_steps(1); },
                                                 [&] { table.assign_state(keys, {}); },
                                                 [&] { reader.push({{table, keys, row}}); },
                                                 [&] { variable.assign(variable.read().view()); },
                                                 [&] { reader.save("other"); },
                                                 [&] { reader.restore("saved"); },
                                                 [&] { reader.resume("run"); }};
  for (const auto& call : calls) EXPECT_THAT(call, fails_with<InvalidArgument>("read-only"));
  EXPECT_EQ(reader.read_checkpoint("saved").info.path, folder / "saved");
  EXPECT_EQ(model.digest(), digest);
}

TEST(Reader, ItFindsTheRowsOfATableThatGetsAHomeAfterItWasOpened) {
  const Cluster cluster(3);
  Client trainer = cluster.connect();
  const Table table = trainer.table("bags", {64});
  Client reader = cluster.connect(kReader);
  const Table opened = reader.open_table("bags");
  const std::vector<Key> keys = key_range(0, 4000);
  EXPECT_THAT(opened.read(keys), testing::Each(0));

  const std::vector<std::int64_t> offsets{0, 4000};
  std::vector<float> pooled(64);
  trainer.pull({{table, keys, pooled, {offsets}}});
  ASSERT_EQ(std::ranges::count(table.shard_sizes(), 0), 2);
  EXPECT_TRUE(same_bits(opened.read(keys), table.read(keys)));
  EXPECT_EQ(opened.size(), 4000U);
  EXPECT_EQ(opened.top_k(pooled, 5).keys, table.top_k(pooled, 5).keys);
}

TEST(Reader, ItReadsRestoredTablesThatNoJobHasDeclared) {
  const TemporaryFolder folder;
  Deployed job(folder, 2, "cpu", {.sharding = Sharding::kModulo});
  const std::vector<Key> keys = key_range(0, 40);
  const std::vector<float> rows = job.client.table("t", {2, Adam{}}).pull(keys);
  job.client.save("saved");
  const Cluster served(3, {.device = "cpu", .restore = folder / "saved"});
  EXPECT_TRUE(same_bits(served.connect(kReader).open_table("t").read(keys), rows));
}

TEST(Reader, ItIsAnsweredBetweenTheChunksOfASave) {
  const TemporaryFolder folder;
  Deployed job(folder, 1);
  const Table table = job.client.table("t", {1024});
  table.pull(key_range(0, 16'000));
  Client reader = job.cluster.connect(kReader);
  std::jthread reading([opened = reader.open_table("t")](const std::stop_token& stop) {
    while (!stop.stop_requested()) opened.read(key_range(0, 1));
  });
  // Each turn is followed by a report of progress. With no reader, the 16 chunks take one or two.
  int turns = 0;
  for (const Deadline deadline = ample(); turns < 8 && !deadline.passed();) {
    turns = 0;
    job.client.save("saved", {.progress = [&] { ++turns; }});
  }
  EXPECT_GE(turns, 8);
}

}  // namespace
}  // namespace hotrow::test
