// Pulls that are started a step early, and pushes that reuse what their pulls found.

#include <future>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

class PullAheadTest : public BackEndTest {
 protected:
  static Cluster servers(int count) { return Cluster(count, {.device = GetParam()}); }
  static Table counts(Client& client) { return client.table("t", {1, SGD{1}, Zeros{}}); }
};
HOTROW_ON_BOTH_BACK_ENDS(PullAheadTest);

TEST_P(PullAheadTest, SeesTheNextPushAndWritesRowsOnlyWhenWaitedFor) {
  for (const int count : {0, 2}) {
    const Cluster cluster = servers(count);
    Client client = cluster.connect({.device = GetParam()});
    const Table table = counts(client);
    const Keys keys = {1, 2, 3};
    Floats rows(3, 9);
    Ticket ahead = client.pull_ahead(std::vector<Lookup>{{table, keys, rows}});
    EXPECT_EQ(table.size(), 0U);
    client.push({{table, Keys{2, 3, 4}, Floats{-1, -2, -3}}});
    EXPECT_THAT(rows, ElementsAre(9, 9, 9));
    ahead.wait();
    EXPECT_THAT(rows, ElementsAre(0, 1, 2));

    // With no push it is a plain pull, and once dropped it is none.
    const Keys others = {4, 5, 6};
    client.pull_ahead(std::vector<Lookup>{{table, others, rows}}).wait();
    EXPECT_THAT(rows, ElementsAre(3, 0, 0));
    const Keys dropped = {7, 8, 9};
    static_cast<void>(client.pull_ahead(std::vector<Lookup>{{table, dropped, rows}}));
    client.push({});
    EXPECT_EQ(table.size(), 6U);
  }
}

TEST_P(PullAheadTest, SeesEveryWorkersPush) {
  const Cluster cluster = servers(2);
  const auto work = [&](int rank) {
    Client client = cluster.connect(
        {.device = GetParam(), .rank = rank, .world_size = 3, .reduction = Reduction::kSum});
    const Table table = counts(client);
    const Keys keys = key_range(0, 8);
    Floats rows(8);
    for (const float step : {1.F, 2.F, 3.F}) {
      Ticket ahead = client.pull_ahead(std::vector<Lookup>{{table, keys, rows}});
      client.push({{table, keys, Floats(8, -1)}});
      if (step == 2) client.barrier();
      ahead.wait();
      EXPECT_THAT(rows, testing::Each(3 * step));
    }
  };
  const std::array others{std::async(std::launch::async, work, 1),
                          std::async(std::launch::async, work, 2)};
  work(0);
}

TEST_P(PullAheadTest, ItsErrorIsNotThePushs) {
  const Cluster cluster = servers(2);
  Client client = cluster.connect({.device = GetParam()});
  const Table table = counts(client);
  const auto device = open_device(GetParam());
  const DeviceArray offsets(*device, std::vector<std::int64_t>{0, 5, 2});
  const Keys keys = {1, 2};
  Floats rows(2);
  bool has_pushed = false;
  const auto step = [&] {
    Ticket ahead = client.pull_ahead(std::vector<Lookup>{{table, keys, rows, {offsets.span()}}});
    has_pushed = client.push({{table, keys, Floats{-1, -1}}}).accepted;
    ahead.wait();
  };
  EXPECT_THAT(step, fails_with<InvalidArgument>("bag offsets must"));
  // Only a GPU's offsets are checked after the call has returned.
  EXPECT_EQ(has_pushed, device->is_gpu());
}

TEST_P(PullAheadTest, APushReusesOnlyWhatStillHolds) {
  for (const int count : {0, 2}) {
    const Cluster cluster = servers(count);
    Client client = cluster.connect({.device = GetParam()});
    const Table table = counts(client);
    const auto device = open_device(GetParam());
    const DeviceArray keys(*device, Keys{1, 2, 2, 3});
    const auto push = [&] { client.push({{table, keys.span(), Floats(4, -1)}}); };

    table.pull(keys.span());
    const Keys changed = {1, 4, 2, 4};
    device->copy(keys.data(), changed.data(), keys.span().size_bytes());
    device->synchronize();
    push();
    EXPECT_THAT(table.read(key_range(1, 4)), ElementsAre(1, 1, 0, 2));

    table.pull(keys.span());
    table.erase(Keys{1});
    push();
    EXPECT_THAT(table.read(key_range(1, 4)), ElementsAre(1, 2, 0, 4));

    table.pull(keys.span());
    table.clear();
    push();
    EXPECT_THAT(table.read(key_range(1, 4)), ElementsAre(1, 1, 0, 2));
  }
}

TEST_P(PullAheadTest, APushAfterARefusedPullFindsItsRowsAnew) {
  Client client({.device = GetParam()});
  const Table table = counts(client);
  const Table small = client.table("small", {.dim = 1, .policy = {.max_rows = 1000}});
  const Keys keys = key_range(1, 8);
  table.pull(keys);
  EXPECT_THROW(small.pull(key_range(0, 20'000)), OutOfMemory);
  client.push({{table, keys, Floats(8, -1)}});
  EXPECT_THAT(table.read(keys), testing::Each(1));
}

}  // namespace
}  // namespace hotrow::test
