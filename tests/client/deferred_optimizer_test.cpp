// Tables that are declared before their optimizer is known.

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

const TableOptions kDeferring{.dim = 2, .initializer = Ones{}, .defers_optimizer = true};
const TableOptions kWithAdam{.dim = 2, .optimizer = Adam{.lr = 0.5}, .initializer = Ones{}};

void push_once(Client& client, const Table& table) {
  client.push({{table, std::vector<Key>{1, 3}, std::vector<float>{1, 2, 3, 4}}});
}

// The digest of a table that had its optimizer from the start.
std::uint64_t digest_after(int pushes) {
  Client client({.device = "cpu"});
  const Table table = client.table("t", kWithAdam);
  table.assign(std::vector<Key>{1}, std::vector<float>{5, 6});
  for (int push = 0; push < pushes; ++push) push_once(client, table);
  return table.digest();
}

class DeferredOptimizerTest : public BackEndTest {
 protected:
  // Runs `check` on an embedded client, and on one with servers.
  void on_each_layout(const std::function<void(Client&)>& check) const {
    Client embedded({.device = GetParam()});
    check(embedded);
    const Cluster cluster(2, {.device = GetParam(), .data_dir = folder.path()});
    Client remote = cluster.connect();
    check(remote);
  }

  TemporaryFolder folder;
};
HOTROW_ON_BOTH_BACK_ENDS(DeferredOptimizerTest);

TEST_P(DeferredOptimizerTest, KeepsItsRowsAndHandlesWhenTheOptimizerComes) {
  on_each_layout([](Client& client) {
    const Table early = client.table("t", kDeferring);
    early.assign(std::vector<Key>{1}, std::vector<float>{5, 6});
    EXPECT_THAT([&] { push_once(client, early); },
                fails_with<InvalidArgument>("table 't' has no optimizer yet"));
    EXPECT_THAT([&] { client.table("t", {2, Adam{}, Zeros{}}); },
                fails_with<InvalidArgument>("exists with dim 2"));

    client.table("t", kWithAdam);
    push_once(client, early);
    push_once(client, client.table("t", kDeferring));
    EXPECT_EQ(early.digest(), digest_after(2));
    EXPECT_THROW(client.table("t", {2, SGD{}, Ones{}}), InvalidArgument);
    EXPECT_THROW(client.table("t", {.dim = 3, .initializer = Ones{}, .defers_optimizer = true}),
                 InvalidArgument);
  });
}

TEST_P(DeferredOptimizerTest, TakesItsStateFromACheckpointInEitherOrder) {
  Client saver({.device = "cpu"});
  saver.table("t", kDeferring).assign(std::vector<Key>{1}, std::vector<float>{5, 6});
  saver.save(folder / "series", {.step = 0, .increments = 1});
  push_once(saver, saver.table("t", kWithAdam));
  saver.save(folder / "series", {.step = 1, .increments = 1});

  for (const bool declares_first : {false, true}) {
    on_each_layout([&](Client& client) {
      if (declares_first) client.table("t", kDeferring);
      client.restore(folder / "series");
      const Table table = client.table("t", kDeferring);
      EXPECT_THAT([&] { client.table("t", {2, Adagrad{}, Ones{}}); },
                  fails_with<InvalidArgument>("Adagrad", "but checkpoint", "Adam"));
      push_once(client, client.table("t", kWithAdam));
      EXPECT_EQ(table.digest(), digest_after(2));
    });
  }
  Client narrow({.device = "cpu"});
  narrow.table("t", {.dim = 1, .defers_optimizer = true});
  EXPECT_THAT([&] { narrow.restore(folder / "series"); },
              fails_with<InvalidArgument>("dim 1", "dim 2"));
}

}  // namespace
}  // namespace hotrow::test
