// Checkpoints of a table that has a home.

#include "host/checkpoint/exchange/exchange.h"
#include "tests/client/long_bags.h"
#include "tests/support/checkpoints.h"

namespace hotrow::test::long_bags {
namespace {

class HomeCheckpoint : public testing::Test {
 protected:
  Cluster servers(int count, std::size_t memory = 0) const {
    return Cluster(count, {.device = "cpu", .memory = memory, .data_dir = folder.path()});
  }
  // It restores before it declares anything, as a job does.
  Client restored_on(const Cluster& cluster) const {
    Client client = cluster.connect();
    client.restore(path);
    return client;
  }
  void train_and_save(std::uint32_t steps) const {
    const Cluster cluster = servers(3);
    Worker worker(cluster.connect());
    worker.train(0, steps);
    worker.client.save(path);
  }

  TemporaryFolder folder;
  std::string path = folder / "saved";
};

TEST_F(HomeCheckpoint, OpensOnAnyNumberOfServersAndIsPooledAgain) {
  train_and_save(2);
  EXPECT_THAT(read_file(path + "/manifest.json"), testing::HasSubstr(R"("format_version": 1)"));
  for (const int count : {0, 1, 2, 3, 5}) {
    const Cluster cluster = servers(count);
    Worker worker(restored_on(cluster));
    worker.train(2, 4);
    EXPECT_EQ(worker.shards_with_bags(), 1);
    EXPECT_EQ(worker.digest(), digest_on_one_shard(1, 4));
  }
}

TEST_F(HomeCheckpoint, ATableThatNoShardHasRoomForIsSpread) {
  train_and_save(40);
  const std::uint64_t expected = digest_on_one_shard(1, 41);
  for (const bool was_whole : {false, true}) {
    const Cluster cluster = servers(3, kTightMemory);
    Worker worker(cluster.connect());
    if (was_whole) worker.train(0, 1);
    worker.client.restore(path);
    worker.train(40, 41);
    EXPECT_EQ(worker.shards_with_bags(), 3);
    EXPECT_EQ(worker.digest(), expected);
  }
}

TEST_F(HomeCheckpoint, ServersThatStartFromItHashTheTable) {
  train_and_save(2);
  const Cluster cluster(3, {.device = "cpu", .restore = path});
  Worker worker(cluster.connect());
  worker.train(2, 3);
  EXPECT_EQ(worker.shards_with_bags(), 3);
  EXPECT_EQ(worker.digest(), digest_on_one_shard(1, 3));
}

TEST_F(HomeCheckpoint, ARestoredTableThatGetsAPolicyIsSpreadFirst) {
  train_and_save(2);
  const Cluster cluster = servers(3);
  const std::uint64_t rows = Worker(restored_on(servers(0))).bags.size();
  Client client = restored_on(cluster);
  const Table table =
      client.table("bags", {.dim = kDim,
                            .optimizer = Adagrad{0.1},
                            .policy = {.eviction = Eviction::kLeastRecent, .max_rows = 2 * rows}});
  EXPECT_EQ(table.size(), rows);
  EXPECT_THAT(table.shard_sizes(), testing::Each(testing::Gt(0U)));
}

TEST_F(HomeCheckpoint, IncrementsFollowATableThatIsSpread) {
  const Cluster cluster = servers(3, kTightMemory);
  Worker worker(cluster.connect());
  for (const std::uint32_t end : {25, 50, 75}) {
    worker.train(end - 25, end);
    worker.bags.erase(key_range(Key{end} * 100, 500));
    const CheckpointInfo saved = worker.client.save(path, {.step = end, .increments = 5});
    EXPECT_EQ(saved.parent.empty(), end != 75) << "the move ends the first chain";
    EXPECT_EQ(worker.shards_with_bags() == 1, end == 25);
    const Cluster others = servers(2);
    EXPECT_EQ(Worker(restored_on(others)).digest(), worker.digest());
    // An export checks that it has found as many rows as the table has.
    EXPECT_NO_THROW(checkpoint::export_weights(
        checkpoint::Checkpoint(checkpoint::Storage::anywhere(), saved.path), folder / "export"));
  }
}

}  // namespace
}  // namespace hotrow::test::long_bags
