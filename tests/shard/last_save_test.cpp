// What servers that are stopped do with rows that no checkpoint holds.

#include <csignal>

#include "tests/client/checkpoint_fixture.h"
#include "tests/support/program.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class LastSaveTest : public BackEndTest {
 protected:
  std::uint64_t served_digest(int servers) const {
    const Cluster cluster(servers, {.device = GetParam(), .restore = folder.path()});
    Client client = cluster.connect();
    return SmallModel(client).digest();
  }

  TemporaryFolder folder;
};
HOTROW_ON_BOTH_BACK_ENDS(LastSaveTest);

TEST_P(LastSaveTest, OpensOnceEveryShardHasWrittenItsShare) {
  Deployed job(folder, 2, GetParam());
  SmallModel(job.client).steps(0, 3);
  job.cluster.server(1).save_and_stop();
  EXPECT_THAT([&] { served_digest(1); }, fails_with<Error>("shard 0"));
  job.cluster.server(0).save_and_stop();
  EXPECT_EQ(served_digest(3), digest_after(3));
  EXPECT_EQ(restored_digest(folder / "unsaved"), digest_after(3));
}

TEST_P(LastSaveTest, IsNotWrittenIfACheckpointHasAllOrTheServersAreOnlyDestroyed) {
  for (const bool is_saved : {true, false}) {
    Deployed job(folder, 2, GetParam());
    SmallModel model(job.client);
    model.steps(0, 2);
    if (!is_saved) continue;
    job.client.save("saved");
    model.digest();
    for (const std::size_t shard : {0U, 1U}) job.cluster.server(shard).save_and_stop();
  }
  EXPECT_THAT(names_in(folder.path()), ElementsAre("saved"));
}

TEST_P(LastSaveTest, AWriteToOneShardAfterASaveMakesAllOfThemWrite) {
  Deployed job(folder, 3, GetParam());
  SmallModel model(job.client);
  job.client.save("saved");
  model.tables()[2].assign(std::vector<Key>{5}, std::vector<float>{9});
  const std::uint64_t digest = model.digest();
  for (const std::size_t shard : {0U, 1U, 2U}) job.cluster.server(shard).save_and_stop();
  EXPECT_EQ(served_digest(2), digest);
}

TEST_P(LastSaveTest, TheSameCommandAlwaysOpensTheLatestRowsAndGoesOnWithTheirSeries) {
  for (std::uint32_t step = 0; step < 3; ++step) {
    Cluster cluster(2, {.device = GetParam(),
                        .data_dir = folder.path(),
                        .restore = step == 0 ? "" : folder / "unsaved"});
    Client client = cluster.connect();
    SmallModel model(client);
    client.save("run", {.step = step});
    model.step(step);
    if (step == 1) client.save("run", {.step = step});
    for (const std::size_t shard : {0U, 1U}) cluster.server(shard).save_and_stop();
    EXPECT_EQ(served_digest(1), digest_after(step + 1));
  }
  EXPECT_THAT(names_in(folder / "unsaved"), testing::SizeIs(1));
}

TEST_P(LastSaveTest, ThoseOfTwoJobsAreNotTakenForEachOther) {
  for (const std::uint32_t steps : {2U, 1U}) {
    Deployed job(folder, 1, GetParam());
    SmallModel(job.client).steps(0, steps);
    job.cluster.server(0).save_and_stop();
  }
  EXPECT_THAT([&] { served_digest(1); }, fails_with<InvalidArgument>("several runs", "step-"));
}

TEST_P(LastSaveTest, SharesStayTogetherThoughAClientMeetsARestartedShardInBetween) {
  Deployed job(folder, 2, GetParam());
  SmallModel(job.client).steps(0, 2);
  job.client.close();
  job.cluster.server(0).save_and_stop();
  const Server restarted({.shard_count = 2, .device = "cpu"});
  Client({.servers = {restarted.address(), job.cluster.server(1).address()}, .device = "cpu"})
      .close();
  job.cluster.server(1).save_and_stop();
  EXPECT_EQ(served_digest(1), digest_after(2));
}

TEST_P(LastSaveTest, TheProgramWritesItOnASignalAndAgainAfterARestart) {
  const Words serve = {"serve", "--device", GetParam(), "--data-dir", folder.path()};
  for (const std::uint32_t step : {0U, 1U}) {
    Program server(step == 0 ? serve : serve + Words{"--restore", folder.path()});
    Client client({.servers = {server.served_address()}, .device = "cpu"});
    SmallModel(client).step(step);
    client.close();
    server.process().send_signal(step == 0 ? SIGTERM : SIGINT);
    EXPECT_EQ(server.finish(), 0);
    EXPECT_THAT(server.output(), testing::HasSubstr("--restore " + folder / "unsaved"));
    EXPECT_EQ(restored_digest(folder / "unsaved"), digest_after(step + 1));
  }
}

}  // namespace
}  // namespace hotrow::test
