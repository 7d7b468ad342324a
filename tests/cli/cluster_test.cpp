// Jobs whose processes are started one by one, on loopback. The tests in tests/cluster that are
// written in Python add launchers, hosts and random faults.

#include <csignal>
#include <list>

#include "host/job/membership.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

std::string chief_address(Program& chief) {
  const std::string line = chief.await_line("the chief is at ");
  const std::size_t begin = line.find("127.0.0.1");
  return line.substr(begin, line.find(',') - begin);
}

// A chief, one server and two workers.
class ElasticJob : public BackEndTest {
 protected:
  void SetUp() override { HOTROW_NEED_GPUS(GetParam() == "cuda" ? 3 : 0); }

  static Words small_job() {
    return {"--generate", "3000", "--batch-size", "30",       "--log-steps", "1",
            "--dim",      "4",    "--device",     GetParam(), "--model",     "wide-deep"};
  }

  void start_chief(const Words& options) {
    job_ = Words{"train", "--json", "--servers", "1", "--workers", "2"} + options;
    chief = &start_process({"--role", "chief"});
    address_ = chief_address(*chief);
  }

  void start_job(const Words& options) {
    start_chief(options);
    server = &start("server", 0);
    workers = {&start("worker", 0), &start("worker", 1)};
  }

  Program& start(const std::string& role, int index) {
    return start_process({"--role", role, "--index", std::to_string(index)});
  }
  Program& start_process(const Words& role) {
    return processes_.emplace_back(job_ + role + Words{"--chief", address_});
  }
  const std::string& address() const { return address_; }

  nlohmann::json result() const {
    EXPECT_EQ(chief->finish(), 0) << chief->output();
    EXPECT_EQ(server->finish(), 0) << server->output();
    return nlohmann::json::parse(chief->await_line("{\"samples\""));
  }

  static void kill_now(Program& program) {
    program.process().send_signal(SIGKILL);
    program.finish();
  }

  Program* chief = nullptr;
  Program* server = nullptr;
  std::vector<Program*> workers;

 private:
  Words job_;
  std::string address_ = "127.0.0.1:0";
  std::list<Program> processes_;
};
HOTROW_ON_BOTH_BACK_ENDS(ElasticJob);

TEST_P(ElasticJob, GoesOnAsIfUndisturbedWhenRankZeroIsKilledAndAnotherJoins) {
  start_job(small_job() + Words{"--min-workers", "2"});
  workers[0]->await_line("step 1 ");
  kill_now(*workers[0]);
  Program& newcomer = start("worker", 2);
  const nlohmann::json disturbed = result();
  EXPECT_EQ(newcomer.finish(), 0);
  EXPECT_EQ(disturbed["regroups"], 1);
  EXPECT_EQ(disturbed["steps"], 100);
  EXPECT_EQ(disturbed["collective"], GetParam() == "cuda" ? "nccl" : "ring");
  // The repeated step may have seen its own update in the rows.
  EXPECT_NEAR(disturbed["test_logloss"],
              train(small_job() + Words{"--workers", "2", "--servers", "1"})["test_logloss"], 1e-3);
}

class ElasticCpuJob : public ElasticJob {
 protected:
  static Words endless_job() { return small_job() + Words{"--epochs", "1000000"}; }
};
INSTANTIATE_TEST_SUITE_P(, ElasticCpuJob, testing::Values("cpu"),
                         [](const auto& each) { return each.param; });

TEST_P(ElasticCpuJob, ReturnsToItsCheckpointAndEndsWithTheSameBitsWhenAServerIsRestarted) {
  const TemporaryFolder folder;
  const Words job = small_job() + Words{"--epochs", "2", "--prefetch"};
  start_job(job + Words{"--checkpoint-dir", folder.path(), "--checkpoint-steps", "20"});
  workers[0]->await_line("saved ");
  kill_now(*server);
  server = &start("server", 0);
  const nlohmann::json resumed = result();
  EXPECT_GE(resumed["resumed_steps"], 20);
  EXPECT_EQ(resumed["digest"], train(job + Words{"--workers", "2"})["digest"]);
}

TEST_P(ElasticCpuJob, WithNoCheckpointARestartedServerFailsTheJobEverywhere) {
  start_job(endless_job());
  workers[0]->await_line("step 1 ");
  kill_now(*server);
  for (Program* const each : {&start("server", 0), chief, workers[0], workers[1]}) {
    EXPECT_EQ(each->finish(), 1);
    EXPECT_THAT(each->output(), testing::HasSubstr("shard 0 was restarted, and there is no "
                                                   "checkpoint to return to"));
  }
}

TEST_P(ElasticCpuJob, WorkersThatAllRestartGoOnFromTheCheckpoint) {
  const TemporaryFolder folder;
  const Words job = small_job() + Words{"--epochs", "2"};
  start_job(job + Words{"--checkpoint-dir", folder.path(), "--checkpoint-steps", "20",
                        "--min-workers", "2"});
  workers[0]->await_line("saved ");
  for (Program* const worker : workers) kill_now(*worker);
  for (const int index : {0, 1}) start("worker", index);
  EXPECT_EQ(result()["digest"], train(job + Words{"--workers", "2"})["digest"]);
}

TEST_P(ElasticCpuJob, APreemptedWorkerSavesAndLeavesAndAPreemptedServerStopsTheJob) {
  const TemporaryFolder folder;
  start_job(endless_job() + Words{"--checkpoint-dir", folder.path()});
  workers[0]->await_line("step 1 ");
  workers[0]->process().send_signal(SIGTERM);
  EXPECT_EQ(workers[0]->finish(), -SIGTERM);
  EXPECT_THAT(workers[0]->output(), testing::HasSubstr("saved "));
  workers[1]->await_line("1 worker(s) go on");
  server->process().send_signal(SIGTERM);
  for (Program* const each : {server, chief, workers[1]}) EXPECT_EQ(each->finish(), -SIGTERM);
  EXPECT_THAT(workers[1]->output(), testing::HasSubstr("saved "));
}

TEST_P(ElasticCpuJob, HandedOutBatchesAreAllTrainedOnAndScoredThoughAWorkerDies) {
  start_job(small_job() + Words{"--updates", "async", "--dense", "server", "--epochs", "2",
                                "--eval-steps", "80"});
  chief->await_line("step 1 ");
  kill_now(*workers[1]);
  const nlohmann::json done = result();
  EXPECT_EQ(done["samples"], 6000);
  EXPECT_EQ(done["test_samples"], 750);
  EXPECT_EQ(done["evaluations"].size(), 2U);
  EXPECT_EQ(done["workers"], 1);
  EXPECT_EQ(workers[0]->finish(), 0);
}

TEST_P(ElasticCpuJob, SigtermSavesWhileTheGroupIsWaitingForWorkers) {
  const TemporaryFolder folder;
  start_job(endless_job() + Words{"--checkpoint-dir", folder.path(), "--min-workers", "2"});
  workers[0]->await_line("step 1 ");
  kill_now(*workers[0]);
  chief->await_line("has gone");
  const std::array rest = {workers[1], server, chief};
  for (Program* const each : rest) each->process().send_signal(SIGTERM);
  for (Program* const each : rest) EXPECT_EQ(each->finish(), -SIGTERM);
  EXPECT_THAT(workers[1]->output(), testing::HasSubstr("saved "));
}

TEST_P(ElasticCpuJob, SigtermSavesDuringAnEvaluationThatNoWorkerIsLeftFor) {
  const TemporaryFolder folder;
  const std::string data = folder.write("data.tsv", criteo_lines(2000));
  start_job({data, "--test", data, data, data, "--device", "cpu", "--model", "lr", "--batch-size",
             "10", "--updates", "async", "--dense", "server", "--eval-steps", "1",
             "--checkpoint-dir", folder / "run"});
  chief->await_line("step 1  test AUC");
  const std::array all = {workers[0], workers[1], server, chief};
  for (Program* const each : all) each->process().send_signal(SIGTERM);
  for (Program* const each : all) EXPECT_EQ(each->finish(), -SIGTERM);
  EXPECT_THAT(chief->output(), testing::HasSubstr("saved "));
}

TEST_P(ElasticCpuJob, ANewcomerUsesNoAttemptAndOneWithOtherRulesIsRefused) {
  start_job(endless_job() + Words{"--attempts", "1", "--updates", "quorum"});
  workers[0]->await_line("step 1 ");
  EXPECT_EQ(start_process({"--role", "worker", "--grads-to-wait", "3"}).finish(), 2);
  start("worker", 2);
  workers[0]->await_line("3 worker(s) go on");
  EXPECT_THAT(chief->await_line("has joined"), testing::HasSubstr("worker on"));
}

TEST_P(ElasticCpuJob, NoEvaluationIsLostWithRankZero) {
  start_job(small_job() + Words{"--eval-steps", "2"});
  workers[0]->await_line("step 6  test AUC");
  kill_now(*workers[0]);
  const nlohmann::json evaluations = result()["evaluations"];
  ASSERT_EQ(evaluations.size(), 50U);
  for (std::size_t i = 0; i < 50; ++i) EXPECT_EQ(evaluations[i]["step"], 2 * i + 2);
}

TEST_P(ElasticCpuJob, RetriesAreBounded) {
  start_chief(endless_job() + Words{"--attempts", "2", "--timeout", "1"});
  // A server that answers the chief, and that no worker can reach.
  const job::Membership unreachable(
      {{address(), {protocol::kChiefService}, std::chrono::seconds(60)},
       {.session = 1, .shard = 0, .shard_address = Coordinator().address()},
       std::chrono::seconds(60)});
  for (const int index : {0, 1}) start("worker", index);
  EXPECT_EQ(chief->finish(), 1);
  EXPECT_THAT(chief->output(), testing::ContainsRegex("in 2 attempts: server 0 .* no connection"));
}

TEST(ClusterStart, AServerThatIsToldToEndStopsAJobWithNoCheckpoints) {
  const Words command = {"train", "--generate", "1000000000", "--device", "cpu", "--servers", "1"};
  Program chief(command + Words{"--role", "chief", "--chief", "127.0.0.1:0"});
  const std::string address = chief_address(chief);
  Program server({"serve", "--device", "cpu", "--chief", address});
  Program worker(command + Words{"--role", "worker", "--chief", address});
  worker.await_line("go on from step 1");
  server.process().send_signal(SIGTERM);
  EXPECT_EQ(server.finish(), 0);
  EXPECT_EQ(worker.finish(), -SIGTERM);
}

TEST(ClusterStart, AWaitEndsAndSaysWhoIsMissing) {
  const Words job = {"train", "--generate", "100", "--device", "cpu", "--join-timeout", "0.3"};
  Program idle(job + Words{"--role", "chief", "--chief", "127.0.0.1:0", "--updates", "async",
                           "--dense", "server"});
  EXPECT_THAT(idle.await_line("error"), testing::HasSubstr("for shard 0 and worker 0"));
  Program chief(job + Words{"--role", "chief", "--chief", "127.0.0.1:0", "--servers", "2"});
  EXPECT_EQ(chief.finish(), 1);
  EXPECT_THAT(chief.output(), testing::HasSubstr("waited 0.3 s for shards 0, 1 and worker 0"));
  const std::string address = Coordinator().address();
  Program worker(job + Words{"--role", "worker", "--index", "0", "--chief", address});
  EXPECT_EQ(worker.finish(), 1);
  EXPECT_THAT(worker.output(), testing::HasSubstr("no word from the chief at " + address));
}

TEST(ClusterStart, WhatALauncherSaysIsChecked) {
  const Environment slurm = {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}};
  const Environment mpi = {{"OMPI_COMM_WORLD_RANK", "x"}, {"OMPI_COMM_WORLD_SIZE", "2"}};
  for (const auto& [environment, flags, problem] :
       std::vector<std::tuple<Environment, Words, std::string>>{
           {slurm, {"--servers", "2"}, "leaves no worker"},
           {slurm, {"--workers", "3"}, "0 server(s) and 2 worker(s)"},
           {slurm, {}, "does not say where rank 0 is"},
           {slurm, {"--chief", "127.0.0.1:7"}, "give --interface"},
           {slurm, {"--chief", "127.0.0.1:7", "--interface", "nowhere0"}, "no interface"},
           {mpi, {}, "$OMPI_COMM_WORLD_RANK must be a number"},
           {{}, {"--role", "worker"}, "--role needs --chief"}}) {
    Program program(Words{"train", "--generate", "100", "--device", "cpu"} + flags, environment);
    EXPECT_EQ(program.finish(), 2);
    EXPECT_THAT(program.output(), testing::HasSubstr(problem));
  }
}

TEST(ClusterStart, ServersUnderALauncherTakeTheirShardsFromIt) {
  Program server({"serve", "--device", "cpu"},
                 {{"SLURM_PROCID", "2"}, {"SLURM_STEP_NUM_TASKS", "3"}});
  EXPECT_THAT(server.await_line("serving"), testing::HasSubstr("shard 2/3"));
}

}  // namespace
}  // namespace hotrow::test
