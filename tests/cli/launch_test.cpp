#include <csignal>
#include <thread>

#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

// Two workers that each run a line of shell, in which $0 is hotrow.
Words launch_script(const std::string& script, const Words& options = {}) {
  return Words{"launch", "--servers", "2", "--workers", "2", "--device", "cpu"} + options +
         Words{"--", "sh", "-c", script, program_path()};
}

bool has_ended(pid_t pid) {
  for (const Deadline deadline(std::chrono::seconds(20)); is_running(pid) && !deadline.passed();) {
    std::this_thread::sleep_for(Duration(10));
  }
  return !is_running(pid);
}

TEST(Launch, WorkersFindTheirServersAndTheirLinesAreTagged) {
  Program program(
      launch_script(
          R"("$0" status --interval 0.01 || exit; echo "$RANK of $WORLD_SIZE" >&2; printf 'last [%s]' "$1")") +
      Words{"[a,b] --json"});
  EXPECT_EQ(program.finish(), 0) << program.output();
  for (const char* text : {"shard 1/2 on cpu", "[worker 0] 0 of 2\n", "[worker 1] 1 of 2\n",
                           "[worker 1] last [[a,b] --json]\n"}) {
    EXPECT_THAT(program.output(), HasSubstr(text));
  }
  EXPECT_TRUE(has_ended(program.pid_of("server 1")));
}

TEST(Launch, AWorkerThatFailsEndsTheOthersAndWhatTheyStarted) {
  const TemporaryFolder folder;
  const std::string script =
      R"(if [ $RANK = 0 ]; then sleep 300 & echo $! >"$1.new"; mv "$1.new" "$1"; wait; fi
                                until [ -e "$1" ]; do sleep 0.01; done; echo last words; exit 3)";
  Program program(launch_script(script) + Words{folder / "pid"});
  EXPECT_EQ(program.finish(), 1);
  EXPECT_THAT(program.output(), HasSubstr("[worker 1] last words"));
  EXPECT_THAT(program.await_line("exited with status 3"), HasSubstr("worker 1"));
  EXPECT_TRUE(has_ended(std::stoi(read_file(folder / "pid"))));
}

TEST(Launch, AServerThatDiesFailsTheJob) {
  Program program(launch_script("echo up; sleep 300"));
  program.await_line("[worker 1] up");
  kill(program.pid_of("server 0"), SIGKILL);
  EXPECT_EQ(program.finish(), 1);
  EXPECT_THAT(program.await_line("killed by signal 9"), HasSubstr("server 0"));
}

TEST(Launch, AfterSigtermWorkersStillHaveTheirServersForAWhile) {
  const std::string script =
      R"(if [ $RANK = 0 ]; then trap '"$0" status --interval 0.01; exit 9' TERM; else trap '' TERM; fi
                                echo up; while :; do sleep 0.01; done)";
  Program program(launch_script(script, {"--timeout", "5"}));
  program.await_line("[worker 0] up");
  program.await_line("[worker 1] up");
  program.process().send_signal(SIGTERM);
  EXPECT_EQ(program.finish(), -SIGTERM);
  EXPECT_THAT(program.output(), HasSubstr("shard 1/2 on cpu, at version 0"));
}

TEST(Launch, NeedsACommandThatExists) {
  for (const auto& [words, problem] : {std::pair(Words{"launch"}, "after --"),
                                       {{"launch", "--", "no-such-program"}, "no-such-program"}}) {
    Program program(words);
    EXPECT_EQ(program.finish(), 2);
    EXPECT_THAT(program.output(), HasSubstr(problem));
  }
}

}  // namespace
}  // namespace hotrow::test
