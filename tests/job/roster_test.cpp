#include "host/job/roster.h"

#include <thread>

#include "host/job/launchers.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

// One shard and three workers. A process's number is its session and its connection.
class RosterTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kShard = 9;

  RosterTest() {
    beat(kShard);
    for (const std::uint64_t worker : {2, 0, 1}) beat(worker);
  }

  protocol::ChiefReply beat(std::uint64_t process) {
    protocol::MemberBeat& own = beats[process];
    own.identity.session = process;
    own.identity.is_in_group = process < kShard;
    own.identity.name = "process " + std::to_string(process);
    (process >= kShard ? own.identity.shard : own.identity.worker) =
        process >= kShard ? 0 : static_cast<std::uint32_t>(process);
    const protocol::ChiefReply reply = roster.hear(process, own);
    if (reply.assignment) assignments[process] = *reply.assignment;
    own.known_generation = reply.generation;
    return reply;
  }

  // They say that they hold the state and are ready for the next generation, and get their seats.
  void regroup(const std::vector<std::uint64_t>& workers) {
    for (const std::uint64_t worker : workers) beat(worker);
    for (const std::uint64_t worker : workers) {
      beats[worker].held_generation = beats[worker].finished_generation =
          assignments[worker].generation;
      beat(worker);
    }
    for (const std::uint64_t worker : workers) beat(worker);
  }

  // Those without the state wait a moment for others.
  protocol::RankAssignment await_assignment(std::uint64_t worker) {
    for (const Deadline deadline(Duration(10'000)); !beat(worker).is_running && !deadline.passed();)
      std::this_thread::sleep_for(Duration(10));
    return assignments[worker];
  }

  job::Roster roster{{1, 3, 1, std::chrono::minutes(1), {{"--dim", "16"}}}};
  std::map<std::uint64_t, protocol::MemberBeat> beats;
  std::map<std::uint64_t, protocol::RankAssignment> assignments;
};

TEST_F(RosterTest, TheOldestSurvivorComesFirstAndNewcomersLast) {
  regroup({0, 1, 2});
  EXPECT_FALSE(beat(1).has_newcomers);
  EXPECT_TRUE(beat(3).has_newcomers);
  roster.lose(0, "has gone");
  EXPECT_EQ(beat(3).missing, "process 1 and process 2");
  regroup({2, 1});
  beat(3);
  for (const std::uint32_t worker : {1, 2, 3}) {
    EXPECT_EQ(assignments[worker].rank, worker - 1);
    EXPECT_EQ(assignments[worker].world_size, 3U);
    EXPECT_EQ(assignments[worker].loss, "");
  }
}

TEST_F(RosterTest, AWorkerThatMissedAGenerationNoLongerHoldsTheState) {
  regroup({0, 1, 2});
  roster.lose(0, "was silent");
  regroup({1, 2});
  regroup({1, 2});
  for (const std::uint64_t worker : {1, 2}) roster.lose(worker, "has gone");
  EXPECT_EQ(await_assignment(0).loss, "every worker that held the job's state has gone");
}

TEST_F(RosterTest, AShardThatComesBackLosesNothingButARestartedOneDoes) {
  regroup({0, 1, 2});
  roster.lose(kShard, "was silent");
  regroup({0, 1, 2});
  EXPECT_EQ(beat(0).missing, "shard 0");
  beat(kShard);
  EXPECT_EQ(await_assignment(0).loss, "");
  EXPECT_THAT([&] { beat(kShard + 1); }, fails_with<Unavailable>("process 9 is already serving"));
  roster.lose(kShard, "has gone");
  beat(kShard + 1);
  regroup({0, 1, 2});
  EXPECT_EQ(assignments[0].loss, "shard 0 was restarted");
}

TEST_F(RosterTest, AProcessWithOtherSettingsIsRefusedAndDisturbsNobody) {
  beats[3].identity.settings["--dim"] = "8";
  EXPECT_THAT([&] { beat(3); }, fails_with<InvalidArgument>("--dim 16, but this process has 8"));
  EXPECT_TRUE(beat(0).is_running);
  EXPECT_FALSE(beat(0).has_newcomers);
}

TEST(Roster, WhatAProcessAloneBroughtIsForgottenIfItLeavesBeforeTheStart) {
  job::Roster roster({.workers = 2, .join_timeout = std::chrono::minutes(1)});
  const auto worker = [](std::uint64_t session, const std::string& bytes) {
    return protocol::MemberBeat{{.session = session, .settings = {{"files", bytes}}, .worker = 0}};
  };
  roster.hear(1, worker(1, "5"));
  EXPECT_THAT([&] { roster.hear(2, worker(2, "9")); }, fails_with<InvalidArgument>("files 5"));
  roster.lose(1, "has gone");
  EXPECT_EQ(roster.hear(3, worker(3, "9")).missing, "shard 0 and worker 1");
}

TEST(Launchers, SlurmsFirstHostIsFound) {
  for (const auto& [list, host] :
       std::map<std::string, std::string>{{"a-1", "a-1"},
                                          {"a,b", "a"},
                                          {"gpu-[07-09,12],c1", "gpu-07"},
                                          {"r[1,3]n[4-5]-ib", "r1n4-ib"}}) {
    EXPECT_EQ(job::first_host(list), host);
  }
}

}  // namespace
}  // namespace hotrow::test
