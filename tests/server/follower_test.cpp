// A follower serves the newest whole checkpoint of a series, and goes on serving while it changes.

#include <csignal>
#include <thread>

#include "host/server/monitor/metrics_endpoint.h"
#include "host/server/monitor/status_probe.h"
#include "tests/client/checkpoint_fixture.h"
#include "tests/support/program.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using RowsByKey = std::map<Key, std::vector<float>>;

RowsByKey rows_in(const Table& table) {
  RowsByKey all;
  const auto dim = static_cast<std::size_t>(table.dim());
  table.scan([&](std::span<const Key> keys, std::span<const float> rows) {
    for (std::size_t i = 0; i < keys.size(); ++i)
      all[keys[i]].assign(&rows[i * dim], &rows[i * dim] + dim);
  });
  return all;
}

void expect_same_tables(Client& reader, Client& trainer) {
  EXPECT_EQ(reader.tables(), trainer.tables());
  for (const std::string& name : trainer.tables())
    EXPECT_TRUE(rows_in(reader.open_table(name)) == rows_in(trainer.open_table(name))) << name;
}

template <class Holds>
void await(const Holds& holds) {
  for (const Deadline deadline = ample(); !holds(); std::this_thread::sleep_for(Duration(2)))
    if (deadline.passed()) throw Timeout("the follower did not get there");
}

void await_step(Client& reader, std::uint64_t step) {
  await([&] {
    const std::optional<CheckpointInfo> served = reader.followed();
    return served && served->step == step;
  });
}

protocol::FollowerStatus status_of(const Server& server) {
  return monitor::StatusProbe(server, ample().timeout())
      .ask()
      .follower.value_or(protocol::FollowerStatus{});
}

class FollowerTest : public BackEndTest {
 protected:
  // Sets all values of these keys to the step's number, and saves.
  std::string save(std::uint64_t step, const std::vector<Key>& keys, std::uint32_t increments = 9) {
    table.assign(keys, std::vector(keys.size() * 40, static_cast<float>(step)));
    return trainer.save(series, {.step = step, .increments = increments}).path;
  }
  Cluster follow(int servers) const {
    return Cluster(servers, {.device = GetParam(), .follow = series});
  }
  static Client reader_of(const Cluster& cluster) {
    return cluster.connect({.device = "cpu", .read_only = true});
  }

  TemporaryFolder folder;
  const std::string series = folder / "run";
  Client trainer{{.device = "cpu"}};
  Table table = trainer.table("t", {40, Adam{}});
};
HOTROW_ON_BOTH_BACK_ENDS(FollowerTest);

TEST_P(FollowerTest, ItWaitsForTheSeriesAndThenHasWeightsAndVariablesButNoState) {
  Cluster cluster = follow(2);
  Client reader = reader_of(cluster);
  EXPECT_FALSE(reader.followed());
  EXPECT_FALSE(std::filesystem::exists(series));
  EXPECT_THAT([&] { cluster.connect(); }, fails_with<InvalidArgument>("read-only copy"));

  const Variable bias = trainer.variable("bias", Array(std::vector{1.F, 2.F}));
  trainer.variable("training/moments", Zeros{}, {.shape = Shape{2}});
  save(1, key_range(0, 100));
  await_step(reader, 1);
  expect_same_tables(reader, trainer);
  ScanPosition position;
  reader.open_table("t").scan_next_state(position,
                                         [](auto, auto state) { EXPECT_TRUE(state.empty()); });
  EXPECT_THROW(reader.open_variable("training/moments"), InvalidArgument);
  std::vector<float> values(2);
  VariableCopy copy{reader.open_variable("bias"), std::span(values)};
  EXPECT_EQ(reader.pull_variables({&copy, 1}), 1U);
  EXPECT_EQ(reader.pull_variables({&copy, 1}), 0U);

  bias.assign(Array(std::vector{3.F, 4.F}).view());
  const std::string second = save(2, {});
  await_step(reader, 2);
  EXPECT_EQ(reader.pull_variables({&copy, 1}), 1U);
  EXPECT_THAT(values, ElementsAre(3, 4));
  EXPECT_EQ(reader.read_checkpoint(second).info.step, 2U);
  EXPECT_THAT(
      monitor::metrics_text(monitor::StatusProbe(cluster.server(0), ample().timeout()).ask()),
      HasSubstr("hotrow_follower_step{shard=\"0\"} 2"));
}

TEST_P(FollowerTest, NoReadFailsOrSeesARowThatIsTornAbsentOrOlder) {
  const std::vector<Key> keys = key_range(0, 1500);
  save(1, keys);
  const Cluster cluster = follow(2);
  Client reader = reader_of(cluster);
  std::jthread reading([&, served = reader.open_table("t")](const std::stop_token& stop) {
    for (std::vector<float> before(keys.size() * 40, 1); !stop.stop_requested();) {
      const std::vector<float> rows = served.read(keys);
      for (std::size_t at = 0; at < rows.size(); ++at) {
        if (rows[at] != rows[at / 40 * 40] || rows[at] < before[at]) FAIL() << "at " << at;
      }
      before = rows;
    }
  });
  for (std::uint64_t step = 2; step <= 8; ++step) {
    table.erase(key_range(0, 900));  // They come back in the same checkpoint.
    table.erase(key_range(static_cast<Key>(step - 1) * 10'000, 300));
    table.pull(key_range(static_cast<Key>(step) * 10'000, 300));
    save(step, keys, 2);
    await_step(reader, step);
    expect_same_tables(reader, trainer);
  }
}

TEST_P(FollowerTest, ItFollowsTablesThatAreAddedWidenedRenamedAndDropped) {
  save(1, key_range(0, 50));
  const Cluster cluster = follow(1);
  Client reader = reader_of(cluster);
  const Table narrow = reader.open_table("t");
  Table other = trainer.table("other", {.dim = 3, .policy = {Precision::kFloat16}});
  std::uint64_t step = 1;
  for (const std::function<void()>& change : std::vector<std::function<void()>>{
           [&] { other.pull(key_range(0, 9)); }, [&] { table.resize(41); },
           [&] { other.rename("renamed"); }, [&] { other.set_policy({}); },
           [&] { other.drop(); }}) {
    change();
    save(++step, {});
    await_step(reader, step);
    expect_same_tables(reader, trainer);
  }
  EXPECT_THROW(narrow.read(key_range(0, 1)), InvalidArgument);
}

TEST_P(FollowerTest, ItKeepsTheLastGoodStateWhileALinkIsDamagedAndThenCatchesUp) {
  for (const Damage how : kAllDamage) {
    std::filesystem::remove_all(series);
    save(1, key_range(0, 100), 0);
    save(2, key_range(0, 100));
    const RowsByKey good = rows_in(table);
    table.erase(key_range(0, 10));
    const std::string part = part_of(save(3, key_range(50, 100)), "rows");
    save(4, key_range(0, 5));
    const std::string whole = read_file(part);
    damage(part, how);

    Cluster cluster = follow(1);
    Client reader = reader_of(cluster);
    const protocol::FollowerStatus status = status_of(cluster.server(0));
    EXPECT_EQ(status.served.value_or(protocol::CheckpointStatus{}).step, 2U);
    EXPECT_THAT(status.problem, HasSubstr(part));
    EXPECT_GT(status.lag_seconds, 0);
    EXPECT_FALSE(status.is_between_checkpoints);
    EXPECT_TRUE(rows_in(reader.open_table("t")) == good);

    write_file(part, whole);
    await_step(reader, 4);
    expect_same_tables(reader, trainer);
    await([&] { return status_of(cluster.server(0)).problem.empty(); });
    EXPECT_EQ(status_of(cluster.server(0)).lag_seconds, 0);
  }
}

TEST_P(FollowerTest, DamageToOneServersRowsStopsThemAll) {
  const Cluster servers(2, {.device = "cpu", .data_dir = folder / ""});
  Client sharded = servers.connect({.device = "cpu"});
  const Table rows = sharded.table("t", {1});
  std::string damaged;
  for (const std::uint64_t step : {1, 2, 3}) {
    rows.assign(key_range(0, 50), std::vector(50, static_cast<float>(step)));
    const std::string path = sharded.save("run", {.step = step, .increments = 9}).path;
    for (const auto& file : std::filesystem::directory_iterator(path)) {
      if (step == 2 && file.path().string().ends_with("-1-00000.safetensors"))
        damaged = file.path();
    }
  }
  damage(damaged, kAllDamage[0]);
  const Cluster cluster = follow(2);
  EXPECT_THAT(reader_of(cluster).open_table("t").read(key_range(0, 50)), testing::Each(1));
}

TEST_P(FollowerTest, ItSaysThatItsCheckpointHasGoneAndTakesAnotherFolderWhateverItsAge) {
  trainer.save(folder / "older", {.step = 1});
  save(2, key_range(0, 10));
  Cluster cluster = follow(1);
  Client reader = reader_of(cluster);
  std::filesystem::remove_all(series);
  await([&] { return !status_of(cluster.server(0)).problem.empty(); });
  EXPECT_THAT(status_of(cluster.server(0)).problem, HasSubstr("has gone"));
  EXPECT_EQ(reader.open_table("t").size(), 10U);
  std::filesystem::rename(folder / "older", series);
  await_step(reader, 1);
  EXPECT_EQ(reader.open_table("t").size(), 0U);
}

TEST_P(FollowerTest, AMissingLinkHoldsItUpUntilTheNextFullCheckpoint) {
  const std::string mirror = folder / "mirror";
  const auto publish = [&](const std::filesystem::path& saved) {
    std::filesystem::copy(saved, folder / "copy");
    std::filesystem::rename(folder / "copy", mirror / saved.filename());
  };
  std::filesystem::create_directory(mirror);
  publish(save(1, key_range(0, 100), 3));
  Cluster cluster(1, {.device = GetParam(), .follow = mirror});
  Client reader = reader_of(cluster);
  // It needs no file of a checkpoint that it serves already.
  std::filesystem::remove_all(mirror + "/step-000000001");
  publish(save(2, key_range(0, 10), 3));
  await_step(reader, 2);

  save(3, key_range(10, 10), 3);
  publish(save(4, key_range(20, 10), 3));
  await([&] { return !status_of(cluster.server(0)).problem.empty(); });
  EXPECT_THAT(status_of(cluster.server(0)).problem, HasSubstr("step-000000003, which is missing"));
  EXPECT_EQ(reader.followed().value_or(CheckpointInfo{}).step, 2U);
  table.erase(key_range(90, 10));
  publish(save(5, {}, 3));
  await_step(reader, 5);
  expect_same_tables(reader, trainer);
}

TEST_P(FollowerTest, ItGoesBackOnlyForACheckpointThatWasSavedLater) {
  save(1, key_range(0, 10), 0);
  const std::string lost = save(5, key_range(0, 20), 0);
  Cluster cluster = follow(1);
  Client reader = reader_of(cluster);
  std::filesystem::remove_all(lost);
  std::this_thread::sleep_for(Duration(150));
  EXPECT_EQ(reader.followed().value_or(CheckpointInfo{}).step, 5U);
  trainer.resume(series);
  save(2, key_range(5, 2), 0);
  await_step(reader, 2);
  expect_same_tables(reader, trainer);
}

TEST_P(FollowerTest, ItFollowsOneCheckpointThatIsSavedAgain) {
  trainer.save(series);
  const Cluster cluster = follow(1);
  Client reader = reader_of(cluster);
  table.pull(key_range(0, 7));
  trainer.save(series);
  await([&] { return reader.open_table("t").size() == 7; });
}

TEST_P(FollowerTest, ItFollowsASeriesOfFormatOne) {
  const auto publish = [&](const std::string& step) {
    std::filesystem::copy(fixture("format-1/series/" + step), folder / "copy");
    std::filesystem::rename(folder / "copy", series + "/" + step);
  };
  std::filesystem::create_directory(series);
  publish("step-000000003");
  const Cluster cluster = follow(3);
  Client reader = reader_of(cluster);
  publish("step-000000005");
  await_step(reader, 5);
  EXPECT_EQ(reader.followed().value_or(CheckpointInfo{}).parent, "step-000000003");
  Client restored({.device = "cpu"});
  restored.restore(series);
  expect_same_tables(reader, restored);
}

// One `hotrow serve --follow`, which keeps its address when it is started again.
class FollowerProcess {
 public:
  FollowerProcess(const std::string& series, const std::string& shard, const std::string& device)
      : words_{"serve", "--follow", series, "--shard", shard, "--device", device},
        program_(std::make_unique<Program>(words_)),
        address_(program_->served_address()) {}

  const std::string& address() const { return address_; }
  void signal(int number) const { ASSERT_EQ(kill(program_->process().pid(), number), 0); }
  void restart(int signal_number) {
    signal(SIGCONT);
    signal(signal_number);
    program_->finish();
    program_ = std::make_unique<Program>(words_ + Words{"--listen", address_});
    program_->served_address();
  }

 private:
  Words words_;
  std::unique_ptr<Program> program_;
  std::string address_;
};

TEST_P(FollowerTest, FollowersThatAreStoppedKilledAndRestartedEndWithTheTrainersRows) {
  Deployed job(folder, 2, GetParam());
  const std::vector tables{
      job.client.table("evicts",
                       {4, Adagrad{}, {}, 0, {}, false, {{}, Eviction::kLeastRecent, 400}}),
      job.client.table("expires",
                       {2, Adam{}, {}, 0, {}, false, {.expiry_steps = 5, .admission = 2}}),
      job.client.table("plain", {8, SGD{.lr = 0.1}})};
  std::vector<FollowerProcess> followers;
  for (const char* shard : {"0/1", "0/3", "1/3", "2/3"})
    followers.emplace_back(series, shard, GetParam());
  const auto reader_at = [&](std::size_t first, std::size_t count) {
    ClientOptions options{.device = "cpu", .read_only = true};
    for (std::size_t i = first; i < first + count; ++i)
      options.servers.push_back(followers[i].address());
    return Client(options);
  };
  std::array readers{reader_at(0, 1), reader_at(1, 3)};

  Random random(7);
  constexpr std::uint64_t kSteps = 60;
  for (std::uint64_t step = 1; step <= kSteps; ++step) {
    std::vector<Key> keys(50);
    for (Key& key : keys) key = random.below(1 + random.below(3000));
    for (const Table& each : tables) {
      job.client.push({{each, keys, each.pull(keys)}});
      each.erase(key_range(random.below(300), 10));
    }
    if (step % 2 != 0) continue;
    job.client.save(series, {.step = step, .keep = 2, .increments = 3});
    FollowerProcess& victim = followers[random.below(4)];
    const std::array signals{SIGSTOP, SIGCONT, SIGKILL, SIGTERM};
    const int signal = signals[random.below(4)];
    signal == SIGSTOP || signal == SIGCONT ? victim.signal(signal) : victim.restart(signal);
    std::this_thread::sleep_for(Duration(random.below(60)));
  }
  EXPECT_GT(tables[0].occupancy().evicted, 0U);
  EXPECT_GT(tables[1].occupancy().expired, 0U);
  for (const FollowerProcess& follower : followers) follower.signal(SIGCONT);
  for (Client& reader : readers) {
    await_step(reader, kSteps);
    expect_same_tables(reader, job.client);
  }
}

TEST(Follower, AReaderGoesOnAfterItsServerWasAwayDuringACall) {
  const TemporaryFolder folder;
  Client trainer({.device = "cpu"});
  const std::vector<float> rows = trainer.table("t", {2}).pull(key_range(0, 5));
  trainer.save(folder / "saved");
  ServerOptions options{.device = "cpu", .follow = folder / "saved"};
  std::optional<Server> server(options);
  options.listen = server->address();
  Client reader({.servers = {options.listen}, .device = "cpu", .read_only = true});
  const Table table = reader.open_table("t");
  server.reset();
  for (int call = 0; call < 2; ++call) EXPECT_THROW(table.read(key_range(0, 5)), Unavailable);
  server.emplace(options);
  EXPECT_TRUE(same_bits(table.read(key_range(0, 5)), rows));
  server.reset();
  server.emplace(ServerOptions{.listen = options.listen, .device = "cpu"});
  EXPECT_THAT([&] { table.read(key_range(0, 5)); }, fails_with<Unavailable>("restarted"));
}

}  // namespace
}  // namespace hotrow::test
