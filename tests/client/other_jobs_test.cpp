// Jobs that meet in one folder or on the same servers, at once or one after another.

#include <future>
#include <thread>

#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

// Each step takes 1 from row 0 and from the variable, which both start at 0.
struct Counter {
  Client client;
  Table table = client.table("t", {1, SGD{1}, Zeros{}});
  Variable dense = client.variable("w", Array(Floats{0}), {.optimizer = SGD{1}});

  void steps(int count) {
    for (int step = 0; step < count; ++step)
      client.push({{table, Keys{0}, Floats{1}}}, {{dense, Floats{1}}});
  }
  Floats values() const { return {table.read(Keys{0})[0], dense.read().to_vector<float>()[0]}; }
};

Counter embedded() { return {Client({.device = "cpu"})}; }

// A shard hears of a client's death a moment after it.
template <class Work>
auto once_noticed(const Work& work) {
  for (const Deadline deadline(30s);; std::this_thread::sleep_for(2ms)) {
    try {
      return work();
    } catch (const Error&) {
      if (deadline.passed()) throw;
    }
  }
}

class OtherJobs : public testing::Test {
 protected:
  Counter join(ClientOptions options = {}) const {
    options.device = "cpu";
    return {cluster.connect(options)};
  }

  // Only a job of another world size has to wait until the shards have missed it.
  void kill(Counter& job) const {
    job.client.abandon();
    once_noticed([&] { cluster.connect({.device = "cpu", .world_size = 2}).close(); });
  }

  TemporaryFolder folder;
  const std::string run = folder / "run";
  Cluster cluster{2, {.device = "cpu", .data_dir = folder.path()}};
};

TEST_F(OtherJobs, ASeriesIsOnlyForTheJobThatSavedOrResumedIt) {
  {
    Counter first = embedded();
    first.steps(1);
    first.client.save(run, {.step = 100});
  }
  Counter other = embedded();
  Counter served = join();
  for (Counter* job : {&other, &served}) {
    for (const std::uint64_t step : {100U, 101U}) {
      EXPECT_THAT([&] { job->client.save(run, {.step = step, .keep = 1}); },
                  fails_with<InvalidArgument>("step-000000100 is another job's"));
    }
    EXPECT_THAT([&] { job->client.save(run + "/step-000000100"); },
                fails_with<InvalidArgument>("another job's"));
  }
  Counter restarted = embedded();
  ASSERT_TRUE(restarted.client.resume(run));
  EXPECT_THAT(restarted.values(), ElementsAre(-1, -1));
  restarted.client.save(run, {.step = 101, .keep = 1});
  EXPECT_THAT(names_in(run), ElementsAre("step-000000101"));
}

TEST_F(OtherJobs, AJobThatHasResumedCannotSaveBesideOneThatIsRunningOrHasGoneOn) {
  Counter running = join();
  running.client.save(run, {.step = 1});
  Counter copy = embedded();
  ASSERT_TRUE(copy.client.resume(run));
  EXPECT_THAT([&] { copy.client.save(run, {.step = 2, .keep = 1}); },
              fails_with<InvalidArgument>("another job"));
  EXPECT_THAT([&] { copy.client.resume(run, {.claim = true}); },
              fails_with<InvalidArgument>("another job"));
  running.client.save(run, {.step = 2});
  running.client.close();
  EXPECT_THAT([&] { copy.client.save(run, {.step = 3, .keep = 1}); },
              fails_with<InvalidArgument>("step-000000002 is another job's"));
  EXPECT_THAT(names_in(run), ElementsAre("step-000000001", "step-000000002"));
}

TEST_F(OtherJobs, OnTheSameServersASeriesIsLockedForAsLongAsItsOwnJobRuns) {
  Counter other = join();
  Counter first = join();
  first.client.save(run, {.step = 1});
  EXPECT_THAT([&] { other.client.save(run, {.step = 2, .keep = 1}); },
              fails_with<InvalidArgument>("another job is using"));
  first.client.close();
  other.client.save(run, {.step = 2});
  EXPECT_THAT(names_in(run), testing::SizeIs(2));
}

TEST_F(OtherJobs, ASeriesIsNotInheritedWithoutAllThatItsCheckpointHolds) {
  const std::array<std::byte, 1> byte{};
  join().client.save(run, {.step = 1});
  join().client.save(folder / "dense", {.step = 1, .attachments = {{"w", {"U8", {1}, byte}}}});
  Counter next = join();
  const auto is_refused = fails_with<InvalidArgument>("is another job's");
  EXPECT_THAT([&] { next.client.save(folder / "dense", {.step = 1}); }, is_refused);
  next.table.clear();
  EXPECT_THAT([&] { next.client.save(run, {.step = 1}); }, is_refused);
}

TEST_F(OtherJobs, ATrainerThatHasYetToPushDoesNotGoOnFromAnothersRestore) {
  Counter trainer = join();
  trainer.client.save(folder / "early");
  trainer.steps(2);
  trainer.client.save(run, {.step = 2});
  trainer.client.close();
  Counter restarted = join();
  restarted.client.resume(run);
  join().client.restore(folder / "early");
  const auto is_refused = fails_with<InvalidArgument>("has restored another checkpoint");
  EXPECT_THAT([&] { restarted.steps(1); }, is_refused);
  EXPECT_THAT([&] { restarted.client.save(run, {.step = 3, .keep = 1}); }, is_refused);
  restarted.client.resume(run);
  restarted.steps(1);
  EXPECT_THAT(restarted.values(), ElementsAre(-3, -3));
}

TEST_F(OtherJobs, ATableThatADeadJobBeganAfterItsCheckpointIsNotTrainedOn) {
  const auto push_late = [](Client& client) {
    client.push({{client.table("late", {1}), Keys{0}, Floats{1}}});
  };
  Counter dead = join();
  dead.client.resume(run);
  dead.client.save(run, {.step = 1});
  push_late(dead.client);
  kill(dead);
  Counter again = join();
  ASSERT_TRUE(again.client.resume(run));
  again.steps(1);
  EXPECT_THAT([&] { push_late(again.client); },
              fails_with<InvalidArgument>("table 'late' still holds what an earlier run"));
}

TEST_F(OtherJobs, ADeadJobIsNotInTheWayOfOneWithOtherTables) {
  Counter dead = join();
  dead.client.resume(run);
  dead.steps(2);
  kill(dead);
  Client other = cluster.connect();
  other.resume(folder / "other");
  EXPECT_EQ(other.push({{other.table("own", {1}), Keys{0}, Floats{1}}}).version, 3U);
  EXPECT_NO_THROW(other.save(folder / "other", {.step = 1}));
}

TEST_F(OtherJobs, UndoingADeadJobLeavesTheTableOfOneThatFinishedBesideIt) {
  Counter dead = join();
  dead.client.resume(run);
  dead.steps(2);
  Client beside = cluster.connect();
  beside.push({{beside.table("own", {1}), Keys{0}, Floats{1}}});
  beside.close();
  kill(dead);
  Counter again = join();
  again.client.resume(run);
  again.steps(1);
  EXPECT_THAT(again.values(), ElementsAre(-1, -1));
  EXPECT_EQ(again.client.table("own", {1}).size(), 1U);
}

TEST_F(OtherJobs, AJobThatWentBackToAnEarlierStepKeepsItsSeries) {
  {
    Counter first = embedded();
    for (const std::uint64_t step : {1U, 2U}) first.client.save(run, {.step = step});
  }
  Counter again = embedded();
  again.client.restore(run + "/step-000000001");
  again.client.save(run, {.step = 3});
  EXPECT_THAT(names_in(run), testing::SizeIs(3));
}

TEST_F(OtherJobs, ASaveInAFinallyDoesNotReplaceWhatFailedToLoad) {
  Counter first = embedded();
  first.steps(3);
  first.client.save(run);
  Counter next = embedded();
  EXPECT_THROW(next.client.restore(run, {.check = [](const auto&) { throw Cancelled("Ctrl-C"); }}),
               Cancelled);
  EXPECT_THAT([&] { next.client.save(run); },
              fails_with<InvalidArgument>("a restore of it did not finish"));
  next.client.restore(run);
  EXPECT_THAT(next.values(), ElementsAre(-3, -3));
  EXPECT_NO_THROW(next.client.save(run));
}

TEST_F(OtherJobs, AClientThatStallsInASaveIsTakenOverFrom) {
  Counter stalled = join({.timeout = 200ms});
  Counter other = join();
  const Progress stall = [&] { once_noticed([&] { other.client.save(folder / "other"); }); };
  EXPECT_THAT([&] { stalled.client.save(run, {.progress = stall}); },
              fails_with<Unavailable>("taken over"));
}

TEST_F(OtherJobs, ASecondClientCannotRewindATrainer) {
  Counter trainer = join();
  trainer.client.save(run);
  trainer.steps(2);
  Counter evaluator = join();
  EXPECT_THAT([&] { evaluator.client.restore(run); },
              fails_with<InvalidArgument>("another client is training"));
  EXPECT_THAT([&] { evaluator.table.clear(); },
              fails_with<InvalidArgument>("another client is training"));
  EXPECT_THAT(trainer.values(), ElementsAre(-2, -2));
  trainer.client.pause();
  evaluator.client.restore(run);
  EXPECT_THAT(evaluator.values(), ElementsAre(0, 0));
}

TEST_F(OtherJobs, ALaterJobMayChangeItsRateButNotOneBesideTheFirst) {
  const auto declare_slower = [&](Client client) {
    const Table table = client.table("t", {1, SGD{0.25}, Zeros{}});
    const Variable dense = client.variable("w", Array(Floats{0}), {.optimizer = SGD{0.5}});
    return Counter{std::move(client), table, dense};
  };
  Counter first = join();
  first.steps(1);
  EXPECT_THROW(declare_slower(cluster.connect()), InvalidArgument);
  first.client.close();
  Counter next = declare_slower(cluster.connect());
  next.steps(1);
  EXPECT_THAT(next.values(), ElementsAre(-1.25, -1.5));
}

TEST_F(OtherJobs, AJobThatDiedBeforeItsFirstCheckpointStartsAgainFromNothing) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    Counter job = join();
    EXPECT_FALSE(job.client.resume(run));
    EXPECT_THAT(job.values(), ElementsAre(0, 0));
    EXPECT_EQ(job.table.stats(), TableStats{});
    EXPECT_EQ(job.client.version(), 0U);
    job.steps(5);
    kill(job);
  }
}

TEST_F(OtherJobs, RowsThatWereLoadedOnPurposeAreNeverWiped) {
  const auto frozen = [](Client& client) { return client.table("frozen", {1}); };
  Counter dead = join();
  frozen(dead.client).assign(Keys{4}, Floats{9});
  dead.table.assign(Keys{1}, Floats{8});
  dead.client.resume(run);
  dead.steps(2);
  kill(dead);

  Counter again = join();
  EXPECT_FALSE(again.client.resume(run));
  EXPECT_THAT(frozen(again.client).read(Keys{4}), ElementsAre(9));
  EXPECT_THAT(again.table.read(Keys{1}), ElementsAre(8));
  // The table has both loaded rows and the dead attempt's, so the job has to say what it wants.
  const auto is_refused = fails_with<InvalidArgument>("table 't' still holds what an earlier run");
  EXPECT_THAT([&] { again.steps(1); }, is_refused);
  EXPECT_THAT([&] { again.client.save(run, {.step = 1}); }, is_refused);
  again.table.clear();
  again.steps(1);
  EXPECT_THAT(again.values(), ElementsAre(-1, -1));
}

TEST_F(OtherJobs, AJobWithANewSeriesGoesOnFromOneThatFinished) {
  join().steps(2);
  Counter next = join();
  EXPECT_FALSE(next.client.resume(run));
  next.steps(1);
  EXPECT_THAT(next.values(), ElementsAre(-3, -3));
}

TEST_F(OtherJobs, ALateWorkersResumeLeavesTheRunningAttemptAlone) {
  Counter early = join({.timeout = 5s});
  early.client.resume(run);
  early.steps(2);
  EXPECT_FALSE(join().client.resume(run));
  EXPECT_THAT(early.values(), ElementsAre(-2, -2));
}

TEST_F(OtherJobs, ATrialNeedsUnusedServersAndLeavesThemSo) {
  Counter trial = join({.is_trial = true, .updates = Updates::kAsync});
  trial.steps(3);
  EXPECT_THAT([&] { join(); }, fails_with<Unavailable>("a benchmark is running"));
  trial.client.close();
  Client next = once_noticed([&] { return cluster.connect(); });
  EXPECT_EQ(next.table("t", {7}).stats(), TableStats{});
  EXPECT_EQ(next.push({}).version, 1U);
  next.close();
  EXPECT_THAT([&] { join({.is_trial = true}); }, fails_with<InvalidArgument>("it is in use"));
}

TEST_F(OtherJobs, AWorkerThatIsAliveGetsLongerThanOneThatHasGone) {
  Client waiting = cluster.connect({.device = "cpu", .world_size = 2, .timeout = 500ms});
  Client busy = cluster.connect({.device = "cpu", .rank = 1, .world_size = 2, .timeout = 500ms});
  auto wait = std::async(std::launch::async, [&] { return waiting.all_gather("a"); });
  std::this_thread::sleep_for(1500ms);
  busy.all_gather("b");
  EXPECT_THAT(wait.get(), ElementsAre("a", "b"));
  busy.abandon();
  EXPECT_THAT([&] { waiting.barrier(); },
              fails_with<Timeout>("worker 1 did not reach a barrier within 0.4 s"));
}

TEST_F(OtherJobs, EvenABusyWorkerHasADeadline) {
  ClientOptions options{.device = "cpu", .world_size = 2, .timeout = 500ms, .busy_timeout = 1s};
  Client waiting = cluster.connect(options);
  options.rank = 1;
  const Client busy = cluster.connect(options);
  EXPECT_THAT([&] { waiting.barrier(); }, fails_with<Timeout>("though alive; busy_timeout"));
}

}  // namespace
}  // namespace hotrow::test
