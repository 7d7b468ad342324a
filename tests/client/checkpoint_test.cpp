// Saving and restoring through the client.
#include <set>
#include <thread>

#include "host/device/open_device.h"
#include "host/shard/shard.h"
#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

class CheckpointTest : public BackEndTest {
 protected:
  TemporaryFolder folder;
  const std::string path = folder / "saved";
};
HOTROW_ON_BOTH_BACK_ENDS(CheckpointTest);

TEST_P(CheckpointTest, TrainingGoesOnBitForBitOnAnyNumberOfServersAndEitherBackEnd) {
  struct Hop {
    int servers;
    std::string device;
    Sharding sharding;
    bool declares_first;
  };
  const std::vector<Hop> hops = {
      {0, GetParam(), Sharding::kHash, true}, {3, "cpu", Sharding::kHash, false},
      {2, GetParam(), Sharding::kHash, true}, {4, "cpu", Sharding::kModulo, true},
      {2, "cpu", Sharding::kModulo, false},   {0, GetParam(), Sharding::kHash, false}};
  std::uint32_t steps = 0;
  for (const auto& [servers, device, sharding, declares_first] : hops) {
    Deployed job(folder, servers, device, {.sharding = sharding});
    if (declares_first) SmallModel(job.client, 1 + servers).step(99);
    if (steps != 0) {
      EXPECT_EQ(job.client.restore(path).metadata.at("steps"), std::to_string(steps));
      EXPECT_EQ(job.client.version(), steps);
    } else {
      job.client = Client({.device = device});
    }
    SmallModel model(job.client, 1 + servers);
    model.steps(steps, steps + 2);
    steps += 2;
    ASSERT_EQ(model.digest(), digest_after(steps)) << "on " << servers << " servers";
    EXPECT_EQ(job.client.save(path, {.metadata = {{"steps", std::to_string(steps)}}}).step, steps);
  }
  EXPECT_THAT(names_in(path), testing::SizeIs(3)) << "only the last one's files stay";
}

TEST_P(CheckpointTest, EveryOptimizerKeepsItsState) {
  const std::vector<Key> keys = key_range(0, 5);
  const std::vector<float> gradients = {1, 2, 3, 4, 5, -1, -2, -3, -4, -5};
  const auto declare = [](Client& client, int kind) {
    const Optimizer optimizer = make_optimizer(static_cast<OptimizerKind>(kind), 0.1, {0.01});
    return client.table(std::to_string(kind), {2, optimizer});
  };
  const auto step = [&](Client& client) {
    std::vector<Table> tables;
    std::vector<Gradient> pushed;
    for (int kind = 0; kind <= static_cast<int>(OptimizerKind::kFtrl); ++kind) {
      pushed.push_back({tables.emplace_back(declare(client, kind)), keys, gradients});
    }
    client.push(pushed);
    std::vector<std::uint64_t> digests(tables.size());
    std::ranges::transform(tables, digests.begin(), &Table::digest);
    return digests;
  };
  Client first({.device = GetParam()});
  step(first);
  first.save(path);
  Client second({.device = GetParam()});
  second.restore(path);
  EXPECT_EQ(step(second), step(first));
}

TEST_P(CheckpointTest, ASplitVariableRestoresOntoAnyNumberOfPartsBeforeOrAfterItIsDeclared) {
  const auto declare = [](Client& client, std::int64_t parts) {
    return client.variable("w", Ones{}, {.shape = Shape{4}, .partitioner = FixedShards{parts}});
  };
  const std::vector<float> values = {1, 2, 3, 4};
  Deployed saver(folder, 2, GetParam());
  declare(saver.client, 2).assign(values);
  saver.client.save(path);
  for (const std::int64_t parts : {1, 2, 4}) {
    for (const bool is_delayed : {false, true}) {
      Deployed job(folder, 2, GetParam());
      if (is_delayed) job.client.restore(path);
      const Variable w = declare(job.client, parts);
      if (!is_delayed) job.client.restore(path);
      EXPECT_THAT(
          w.parts(),
          testing::AllOf(testing::SizeIs(parts),
                         testing::Each(testing::Field(&VariablePart::shape, Shape{4 / parts}))));
      EXPECT_EQ(w.read().to_vector<float>(), values);
    }
  }
}

TEST_P(CheckpointTest, ATableAt85PercentOfItsMemoryLimitIsSavedAndLoaded) {
  const std::size_t limit = GetParam() == "cpu" ? 96 << 20 : 16 << 20;
  const TableOptions options{GetParam() == "cpu" ? 64 : 512, Adagrad{}, Zeros{}};
  const std::size_t row_bytes = 2 * sizeof(float) * static_cast<std::size_t>(options.dim) + 19;
  const std::size_t rows = limit / 100 * 85 / row_bytes;
  Deployed saver(folder, 1, GetParam(), {}, limit);
  const Table table = saver.client.table("t", options);
  table.reserve(rows);
  for (std::size_t first = 0; first < rows; first += 100) {
    table.pull(key_range(static_cast<Key>(first), std::min<std::size_t>(100, rows - first)));
  }
  const std::uint64_t digest = table.digest();
  saver.client.save(path);
  saver.client.restore(path);
  EXPECT_EQ(table.size(), rows);
  EXPECT_EQ(table.digest(), digest);

  Deployed small(folder, 1, GetParam(), {}, limit / 2);
  const Table held = small.client.table("t", options);
  held.pull(key_range(0, 3));
  EXPECT_THAT([&] { small.client.restore(path); }, fails_with<OutOfMemory>(path, "memory limit"));
  EXPECT_EQ(held.size(), 3U);
}

TEST_P(CheckpointTest, AnIncrementHoldsOnlyWhatChanged) {
  using enum checkpoint::PartKind;
  Deployed job(folder, 2, GetParam());
  const Table table = job.client.table("t", {1, Adagrad{}});
  const auto save = [&](std::uint64_t step) {
    return job.client.save(path, {.step = step, .increments = 2});
  };
  table.pull(key_range(0, 1000));
  EXPECT_EQ(save(1).parent, "");

  table.pull(key_range(990, 20));
  job.client.push({{table, key_range(0, 5), std::vector<float>(5, 1)}});
  table.assign(key_range(5, 2), std::vector<float>(2, 1));
  table.erase(key_range(100, 7));
  table.read(key_range(2000, 50));
  const CheckpointInfo second = save(2);
  EXPECT_EQ(second.parent, "step-000000001");
  EXPECT_EQ(count_in(second.path, kRows), 10U + 5 + 2);
  EXPECT_EQ(count_in(second.path, kRemovals), 7U);

  table.pull(key_range(100, 1));
  table.erase(key_range(1009, 1));
  const CheckpointInfo third = save(3);
  EXPECT_EQ(count_in(third.path, kRows) + count_in(third.path, kRemovals), 2U);
  EXPECT_EQ(save(4).parent, "") << "two increments, and then a full one";

  Deployed other(folder, 3);
  other.client.restore(third.path);
  EXPECT_EQ(other.client.table("t", {1, Adagrad{}}).digest(), table.digest());
}

TEST_P(CheckpointTest, WeightsAloneGoToAnyOptimizerWhichStartsAfresh) {
  const std::vector<Key> keys = key_range(0, 50);
  const std::vector<float> ones(100, 1);
  Client saver({.device = "cpu"});
  const Table saved = saver.table("t", {2, Adam{}});
  saver.push({{saved, keys, ones}});
  saver.save(path);

  const TableOptions options{2, Adagrad{.initial_accumulator_value = 0.25}};
  Client assigned({.device = "cpu"});
  assigned.table("t", options).assign(keys, saved.read(keys));
  for (const bool is_delayed : {false, true}) {
    Client client({.device = GetParam()});
    if (!is_delayed) client.table("t", options);
    client.restore(path, {.optimizer_state = false, .version = false});
    EXPECT_EQ(client.table("t", options).digest(), assigned.table("t", options).digest());
    EXPECT_EQ(client.version(), 0U);
  }
}

// One shard's checkpoint at version 100, as ElasticDL's own tests have it.
TEST_F(Checkpoints, OneShardsCheckpointSpreadsOverTwoAsInElasticDl) {
  const auto declare = [](Client& to, const Initializer& initial) {
    return std::tuple(to.table("embedding", {2, SGD{}, initial}),
                      to.variable("dense/kernel:0", initial, {.shape = Shape{2, 1}}),
                      to.variable("dense/bias:0", initial, {.shape = Shape{1}}));
  };
  std::get<0>(declare(client, Ones{})).pull(key_range(0, 4));
  for (int step = 0; step < 100; ++step) client.push({});
  client.save(path, {.step = 100});
  fs::copy(fixture("ones"), folder / "stored");
  for (const std::string& source : {path, folder / "stored"}) {
    Deployed job(folder, 2, "cpu",
                 {.sharding = Sharding::kModulo, .placement = Placement::kNameHash});
    EXPECT_EQ(job.client.restore(source).step, 100U);
    const auto [table, kernel, bias] = declare(job.client, Zeros{});
    std::vector<std::vector<Key>> by_shard;
    table.scan([&](auto keys, auto /*rows*/) { by_shard.emplace_back(keys.begin(), keys.end()); });
    EXPECT_THAT(by_shard, ElementsAre(UnorderedElementsAre(0, 2), UnorderedElementsAre(1, 3)));
    EXPECT_EQ(table.read(key_range(0, 4)), std::vector<float>(8, 1));
    EXPECT_EQ(kernel.parts().front().shard, 0);
    EXPECT_EQ(bias.parts().front().shard, 1);
    EXPECT_THAT(kernel.read().to_vector<float>(), ElementsAre(1, 1));
    EXPECT_THAT(bias.read().to_vector<float>(), ElementsAre(1));
    for (const Key key : {0, 1}) {
      job.client.push({});
      table.pull(key_range(key, 1));  // from only that key's shard
      EXPECT_EQ(job.client.version(), 101 + key);
    }
  }
  EXPECT_TRUE(fs::exists(path + "/step-000000100/manifest.json"));
}

TEST_F(Checkpoints, AMismatchNamesBothSidesAndChangesNothing) {
  SmallModel(client).steps(0, 2);
  client.save(path);
  struct Case {
    std::function<void(Client&)> declare;
    std::string declared, saved;
  };
  for (const Case& each : std::vector<Case>{
           {[](Client& to) { to.table("adam", {4, Adam{}}); }, "dim 4", "dim 3"},
           {[](Client& to) { to.table("adam", {3, Adagrad{}}); }, "Adagrad(", "Adam("},
           {[](Client& to) {
              to.variable("w", Zeros{}, {.shape = Shape{2, 5}, .optimizer = Adam{}});
            },
            "float32[2, 5]", "float32[5, 2]"},
           {[](Client& to) { to.variable("w", Zeros{}, {.shape = Shape{5, 2}}); }, "no optimizer",
            "Adam("},
           {[](Client& to) { to.variable("count", Array::scalar(1.F)); }, "float32[]",
            "int64[]"}}) {
    const auto names_both = fails_with<InvalidArgument>(each.declared, each.saved, path);
    Deployed early(folder, 2);
    const Table plain = early.client.table("plain", {1});
    plain.pull(key_range(500, 9));
    const std::uint64_t before = plain.digest();
    each.declare(early.client);
    EXPECT_THAT([&] { early.client.restore(path); }, names_both);
    EXPECT_EQ(plain.digest(), before);

    Deployed late(folder, 2);
    late.client.restore(path);
    EXPECT_THAT([&] { each.declare(late.client); }, names_both);
    EXPECT_EQ(SmallModel(late.client).digest(), digest_after(2));
  }
}

TEST_F(Checkpoints, TheDeclaredRateReplacesTheSavedOne) {
  client.table("t", {1, SGD{.lr = 1}, Zeros{}}).pull(key_range(0, 1));
  client.save(path);
  Client other({.device = "cpu"});
  other.restore(path);
  const Table table = other.table("t", {1, SGD{.lr = 2}, Constant{5}});
  other.push({{table, key_range(0, 2), std::vector<float>{1, 1}}});
  EXPECT_THAT(table.read(key_range(0, 2)), ElementsAre(-2, 3));
}

TEST_F(Checkpoints, WhatWasRestoredButNeverDeclaredIsSavedAgain) {
  SmallModel(client).steps(0, 3);
  client.save(path, {.step = 1});
  client.close();
  Deployed job(folder, 2);
  job.client.restore(path);
  for (const std::uint64_t step : {2, 3}) job.client.save(path, {.step = step, .keep = 1});
  EXPECT_THAT(names_in(path), ElementsAre("step-000000003"));
  EXPECT_EQ(restored_digest(path), digest_after(3));
  EXPECT_EQ(SmallModel(job.client, 3).digest(), digest_after(3));
}

TEST_F(Checkpoints, AVariableThatIsGoneBeforeItIsDeclaredFailsOneSave) {
  SmallModel(client).step(0);
  client.save(path);
  Client other({.device = "cpu"});
  other.restore(path);
  fs::remove_all(other.save(folder / "temporary").path);
  EXPECT_THAT([&] { other.save(path); },
              fails_with<DataLoss>("never declared", "count", "temporary"));
  EXPECT_EQ(restored_digest(path), digest_after(1));
  EXPECT_GT(other.save(path).bytes, 0U);
}

TEST_F(Checkpoints, ARestoreThatFailsOnOneShardAtTheEndLeavesNoShardHalfLoaded) {
  SmallModel(client).step(0);
  client.save(path);
  Deployed job(folder, 2);
  const Table table = job.client.table("plain", {1});
  job.client.variable("count", Array::scalar<std::int64_t>(0));
  const std::string part = part_of(path, "variables");
  EXPECT_THAT([&] { job.client.restore(path, {.progress = [&] { fs::remove(part); }}); },
              fails_with<DataLoss>(part));
  EXPECT_THAT(table.shard_sizes(), ElementsAre(0, 0));
}

TEST_F(Checkpoints, LargeTablesAndVariablesSpanSeveralParts) {
  const auto declare = [](Client& to, std::int64_t parts, const Initializer& initial) {
    return std::pair(to.table("t", {64, Adam{}}), to.variable("v", initial,
                                                              {.shape = Shape{1001, 3000},
                                                               .optimizer = Adam{},
                                                               .partitioner = FixedShards{parts}}));
  };
  const auto [table, variable] = declare(client, 1, Uniform{});
  table.pull(key_range(0, 30'000));
  client.push({}, {{variable, variable.read().to_vector<float>()}});
  client.save(path, {.step = 1, .increments = 1});
  table.pull(key_range(30'000, 50'000));
  table.erase(key_range(0, 10'000));
  const CheckpointInfo saved = client.save(path, {.step = 2, .increments = 1});
  EXPECT_EQ(count_in(saved.path, checkpoint::PartKind::kRows), 50'000U);
  EXPECT_GE(names_in(saved.path).size(), 6U);

  Deployed job(folder, 2);
  job.client.restore(path);
  const auto [restored_table, restored_variable] = declare(job.client, 3, Zeros{});
  EXPECT_EQ(restored_table.digest(), table.digest());
  EXPECT_EQ(restored_variable.stats().digest, variable.stats().digest);
}

TEST_F(Checkpoints, ASaveAmidAsyncPushesKeepsEachRowWithItsState) {
  const TableSpec spec = make_table_spec("t", {64, Adagrad{.lr = 1}, Zeros{}});
  std::vector<Key> keys = key_range(0, 500);
  std::vector<float> ones(64 * keys.size(), 1);
  const std::unique_ptr<Device> device = open_device("cpu");
  Stager stager(*device);
  Shard shard(stager, {});
  const std::uint32_t number = shard.tables().declare(spec);
  int pushes = 0;
  const auto push_and_grow = [&](std::size_t rows) {
    const std::vector<Key> all = key_range(0, rows);
    std::vector<float> pulled(64 * rows);
    shard.tables().store().lookup(
        Batch({{number, 64,
                packed_feature(all.data(), static_cast<std::uint32_t>(rows), pulled.data(), 64)}}),
        OnMiss::kInsert);
    shard.tables().write(Batch({{number, 64, packed_feature(keys.data(), 500, ones.data(), 64)}}),
                         protocol::WriteKind::kPush, 1);
    ++pushes;
  };
  const auto ask = [&](const auto& action) { return shard.checkpoints().answer({7, action}); };
  const auto run = [&](protocol::Stage stage) {
    while (true) {
      const auto progress =
          protocol::decode<protocol::StageProgress>(ask(protocol::Advance{stage, 0}));  // one chunk
      if (progress.is_done) return progress.result;
      if (stage == protocol::Stage::kCopy) push_and_grow(40'000);
    }
  };
  push_and_grow(20'000);
  ask(protocol::BeginSave{protocol::decode<protocol::SavePlan>(ask(protocol::PlanSave{path, {}}))});
  run(protocol::Stage::kCopy);
  ask(protocol::CommitSave{{run(protocol::Stage::kSync)}, {}});
  run(protocol::Stage::kCommit);

  // After n steps the accumulator is n, and the weight minus the sum of 1 / sqrt(i) up to n.
  std::map<float, float> next_weight;
  float weight = 0;
  for (int step = 1; step <= pushes + 1; ++step) {
    const float earlier = std::exchange(weight, weight - 1 / std::sqrt(static_cast<float>(step)));
    if (step > 1) next_weight[earlier] = weight;
  }
  client.restore(path);
  const Table table = client.table("t", {64, Adagrad{.lr = 1}, Zeros{}});
  const std::vector<float> before = table.read(keys);
  EXPECT_GE(std::set(before.begin(), before.end()).size(), 3U) << "rows are from several moments";
  client.push({{table, keys, ones}});
  const std::vector<float> after = table.read(keys);
  for (std::size_t i = 0; i < before.size(); ++i) ASSERT_EQ(after[i], next_weight.at(before[i]));
}

TEST_F(Checkpoints, ASaveWaitsForTheStepThatItsWorkerPushedTo) {
  const Cluster cluster(2, {.device = "cpu", .data_dir = folder.path()});
  const auto work = [&](int rank) {
    Client worker = cluster.connect({.device = "cpu", .rank = rank, .world_size = 2});
    const Table table = worker.table("t", {1, SGD{.lr = 1}, Zeros{}});
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    worker.push(
        {{table, key_range(0, 4), std::vector<float>(4, static_cast<float>(1 + 2 * rank))}});
    if (rank == 0) worker.save(path);
  };
  {
    const std::jthread other(work, 1);
    work(0);
  }
  client.restore(path);
  EXPECT_EQ(client.table("t", {1}).read(key_range(0, 4)), std::vector<float>(4, -2));
}

TEST_F(Checkpoints, ServersCanStartFromACheckpoint) {
  SmallModel(client).steps(0, 2);
  client.save(path);
  const Cluster cluster(2, {.device = "cpu", .restore = path});
  EXPECT_THAT([&] { cluster.connect({.device = "cpu", .sharding = Sharding::kModulo}); },
              fails_with<InvalidArgument>("--sharding modulo"));
  Client remote = cluster.connect();
  EXPECT_EQ(remote.version(), 2U);
  EXPECT_EQ(SmallModel(remote, 3).digest(), digest_after(2));

  const Server restored({.shard_count = 2, .device = "cpu", .restore = path});
  const Server empty({.shard = 1, .shard_count = 2, .device = "cpu"});
  EXPECT_THAT([&] { connect({.servers = {restored.address(), empty.address()}, .device = "cpu"}); },
              fails_with<InvalidArgument>("server 1", "same checkpoint"));
}

TEST_F(Checkpoints, OtherWorkersFollowTheVersionBack) {
  Deployed job(folder, 1);
  job.client.save(path);
  Client other = job.cluster.connect();
  SmallModel model(other);
  model.steps(0, 3);
  model.variables()[0].gather(key_range(0, 1));
  other.pause();
  job.client.restore(path);
  model.tables()[0].pull(key_range(0, 1));
  EXPECT_EQ(other.version(), 0U);
}

TEST_F(Checkpoints, NamesAndMetadataMustBeText) {
  for (const char* bad : {"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_THAT([&] { client.table(bad, {1}); }, fails_with<InvalidArgument>("UTF-8"));
    EXPECT_THAT([&] { client.save(path, {.metadata = {{"a", bad}}}); },
                fails_with<InvalidArgument>("UTF-8"));
  }
  const Metadata odd = {{"\"\\\n", std::string("\0\xf0\x9f\x98\x80", 5)}};
  client.save(path, {.metadata = odd});
  EXPECT_EQ(client.restore(path).metadata, odd);
}

}  // namespace
}  // namespace hotrow::test
