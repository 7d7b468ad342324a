// Jobs that are interrupted, lose a process or meet bad input.

#include <csignal>
#include <thread>

#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Two workers and two servers, in the middle of a job that would take hours.
class RunningJob : public BackEndTest {
 protected:
  void SetUp() override {
    BackEndTest::SetUp();
    if (IsSkipped()) return;
    job_ = std::make_unique<Program>(
        Words{"train", "--generate", "10000000000", "--device", GetParam(), "--workers", "2",
              "--servers", "2", "--timeout", "4", "--log-steps", "1", "--shuffle-buffer", "1"});
    for (const char* name : {"worker 0", "worker 1", "server 0", "server 1"}) {
      pids_.push_back(job_->pid_of(name));
    }
    job_->await_line("step 1 ");
  }

  void send_signal(const std::string& name, int signal) { kill(job_->pid_of(name), signal); }
  Program& job() { return *job_; }

  // Far less than the default timeout, so only a working deadline meets it.
  void expect_end(int status) {
    const Deadline deadline(20s);
    EXPECT_EQ(job_->finish(), status) << job_->output();
    for (const pid_t pid : pids_) {
      while (is_running(pid) && !deadline.passed()) std::this_thread::sleep_for(10ms);
    }
    EXPECT_FALSE(deadline.passed());
  }

  void expect_last_line(const std::string& first, const std::string& second) {
    const std::string& output = job_->output();
    EXPECT_THAT(output.substr(output.rfind('\n', output.size() - 2)),
                testing::AllOf(HasSubstr(first), HasSubstr(second)))
        << output;
  }

 private:
  std::unique_ptr<Program> job_;
  std::vector<pid_t> pids_;
};
HOTROW_ON_BOTH_BACK_ENDS(RunningJob);

TEST_P(RunningJob, AKilledServerIsNamed) {
  send_signal("server 1", SIGKILL);
  expect_end(1);
  expect_last_line("server 1 (process ", "was killed by signal 9");
}

TEST_P(RunningJob, AStoppedServerIsNamed) {
  send_signal("server 1", SIGSTOP);
  expect_end(1);
  expect_last_line("server 1 (process ", "is stopped");
}

TEST_P(RunningJob, OutlivesAWorkerThatIsKilledOrStopped) {
  for (const auto& [name, signal] : {std::pair("worker 0", SIGKILL), {"worker 1", SIGSTOP}}) {
    send_signal(name, signal);
    EXPECT_THAT(job().await_next("so it is started again"), HasSubstr(name));
    job().await_next("2 worker(s) go on from step");
    job().await_next("samples/s");
  }
  job().process().send_signal(SIGINT);
  expect_end(-SIGINT);
}

TEST_P(RunningJob, TrainsOnUndisturbedWhileItsCommandIsSuspended) {
  job().process().send_signal(SIGSTOP);
  for (const Deadline past_the_timeout(6s); !past_the_timeout.passed();)
    job().await_next("samples/s");
  job().process().send_signal(SIGCONT);
  for (int line = 0; line < 2; ++line) job().await_next("samples/s");
  EXPECT_THAT(job().output(), testing::Not(HasSubstr("has gone")));
}

TEST_P(RunningJob, CtrlCLeavesNoProcess) {
  job().process().send_signal(SIGINT);
  expect_end(-SIGINT);
}

TEST_P(RunningJob, KillingTheLauncherLeavesNoProcess) {
  job().process().send_signal(SIGKILL);
  expect_end(-SIGKILL);
}

// Each worker holds a shard here, so its death costs the job that shard's rows.
TEST(LocalJob, ReturnsToItsCheckpointWhenAShardDiesAndOtherwiseFails) {
  const TemporaryFolder folder;
  const Words job{"train", "--generate", "150000", "--model",   "lr", "--epochs",
                  "1",     "--device",   "cpu",    "--workers", "2",  "--json"};
  Program unsaved(Words{"train", "--generate", "10000000000", "--device", "cpu", "--workers", "2"});
  unsaved.await_line("go on from step");
  kill(unsaved.pid_of("worker 1"), SIGKILL);
  EXPECT_EQ(unsaved.finish(), 1);
  EXPECT_THAT(unsaved.output(), testing::ContainsRegex("worker 1 .* was killed by signal 9\n$"));

  const auto digest_of = [](Program& program) {
    EXPECT_EQ(program.finish(), 0) << program.output();
    return nlohmann::json::parse(program.await_line("{\"samples\""))["digest"];
  };
  Program undisturbed(job);
  Program saved(job + Words{"--checkpoint-dir", folder / "run", "--checkpoint-steps", "20"});
  saved.await_line("saved ");
  kill(saved.pid_of("worker 1"), SIGKILL);
  EXPECT_EQ(digest_of(saved), digest_of(undisturbed));
  EXPECT_THAT(saved.output(), HasSubstr("resuming from step"));
}

TEST(LocalJob, ARestartedWorkerReadsTheFilesThatTheJobBeganWith) {
  const TemporaryFolder folder;
  folder.write("day_0", criteo_lines(300));
  Program job({"train", folder.path(), "--epochs", "100000", "--device", "cpu", "--servers", "1",
               "--workers", "2"});
  job.await_line("go on from step");
  folder.write("day_1", "not data at all\n");
  kill(job.pid_of("worker 1"), SIGKILL);
  job.await_next("so it is started again");
  job.await_next("2 worker(s) go on from step");
  job.await_next("epoch ");
  job.process().send_signal(SIGINT);
  EXPECT_EQ(job.finish(), -SIGINT) << job.output();
}

// With no launcher to watch the server, only the client's own deadline can find these.
TEST(LoneServer, AClientNamesItWhenItIsStoppedOrKilled) {
  for (const int signal : {SIGSTOP, SIGKILL}) {
    Program server({"serve", "--device", "cpu"});
    const std::string address = server.served_address();
    Client client = connect({.servers = {address}, .device = "cpu", .timeout = 2s});
    const Table table = client.table("t", {64});
    server.process().send_signal(signal);
    while (!server.process().is_stopped() && !server.process().wait(Deadline(1ms))) {
    }
    const auto assign = [&] { table.assign(key_range(0, 50'000), std::vector<float>(3'200'000)); };
    EXPECT_THAT(assign,
                fails_with<Error>("server 0 at " + address,
                                  signal == SIGSTOP ? "within 2 s" : "lost the connection"));
    EXPECT_THAT([&] { table.size(); }, fails_with<Error>(address));
  }
}

TEST(BadInput, ALineIsReportedOnceByFileAndNumberWithStatus2) {
  const TemporaryFolder folder;
  const std::string good = folder.write("good.tsv", criteo_lines(100));
  const std::string bad = folder.write("bad.tsv", criteo_lines(700) + "oops\n" + criteo_lines(9));
  const Words small_buffer = {"--shuffle-buffer", "10", "--batch-size", "16", "--device", "cpu"};
  for (const Words& job : {Words{good, bad}, Words{bad, "--workers", "2", "--servers", "1"},
                           Words{good, "--test", bad, "--workers", "2"}}) {
    Program program(Words{"train"} + job + small_buffer);
    EXPECT_EQ(program.finish(), 2);
    EXPECT_THAT(program.output(), HasSubstr(bad + ":701: the line has 1 column"));
    EXPECT_EQ(program.output().find(bad), program.output().rfind(bad)) << program.output();
  }
}

TEST(BadInput, ARateThatDivergesFailsTheJob) {
  Program program({"train", "--generate", "2000", "--dense-lr", "1e30", "--device", "cpu"});
  EXPECT_EQ(program.finish(), 1);
  EXPECT_THAT(program.output(), HasSubstr("training diverged"));
}

}  // namespace
}  // namespace hotrow::test
