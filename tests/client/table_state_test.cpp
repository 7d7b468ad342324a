// Reading and replacing what a table holds besides its weights.

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

const TableOptions kOptions{
    .dim = 2, .optimizer = Adam{.lr = 0.5}, .initializer = Ones{}, .policy = {.expiry_steps = 4}};

void step(Client& client, const Table& table, Key first) {
  const std::vector<Key> keys = key_range(first, 3);
  table.pull(keys);
  client.push({{table, keys, std::vector<float>{1, 2, 3, 4, 5, 6}}});
}

class TableStateTest : public BackEndTest {
 protected:
  // Runs `check` on an embedded client, and on one with servers.
  static void on_each_layout(const std::function<void(Client&)>& check) {
    Client embedded({.device = GetParam()});
    check(embedded);
    const Cluster cluster(2, {.device = GetParam()});
    Client remote = cluster.connect();
    check(remote);
  }
};
HOTROW_ON_BOTH_BACK_ENDS(TableStateTest);

TEST_P(TableStateTest, ACopyOfWeightsStateAndStepsTrainsOnAlike) {
  on_each_layout([](Client& client) {
    Client first({.device = "cpu"});
    const Table source = first.table("t", {2, Adam{.lr = 0.5}, Ones{}});
    for (const Key key : {0, 1, 2}) step(first, source, key);

    const Table copy = client.table("t", {2, Adam{.lr = 0.5}, Ones{}});
    step(client, copy, 100);
    copy.clear();
    EXPECT_EQ(copy.stats(), TableStats{});
    copy.set_steps(source.stats().steps);
    source.scan([&](auto keys, auto rows) { copy.assign(keys, rows); });
    ScanPosition position;
    while (source.scan_next_state(position,
                                  [&](auto keys, auto state) { copy.assign_state(keys, state); })) {
    }
    step(first, source, 1);
    step(client, copy, 1);
    EXPECT_EQ(copy.digest(), source.digest());
  });
}

TEST_P(TableStateTest, NoStateStartsTheOptimizerAfresh) {
  on_each_layout([](Client& client) {
    const Table table = client.table("t", {2, Adagrad{.initial_accumulator_value = 7}, Ones{}});
    step(client, table, 0);
    const std::vector<float> weights = table.read(key_range(0, 3));
    table.assign_state(key_range(0, 3), {});
    EXPECT_EQ(table.read(key_range(0, 3)), weights);
    std::vector<float> all;
    ScanPosition position;
    while (table.scan_next_state(position, [&](auto /*keys*/, auto state) {
      all.insert(all.end(), state.begin(), state.end());
    })) {
    }
    EXPECT_EQ(all, std::vector<float>(6, 7));
  });
}

TEST_P(TableStateTest, RowsKeepTheirAgesWhenTheStepsAreSet) {
  on_each_layout([](Client& client) {
    const Table table = client.table("t", kOptions);
    step(client, table, 0);
    table.set_steps(1000);
    step(client, table, 10);
    EXPECT_EQ(table.stats().steps, 1001U);
    EXPECT_NE(table.read(key_range(0, 1)), std::vector<float>(2, 0));
    for (int more = 0; more < 8; ++more) step(client, table, 10);
    EXPECT_EQ(table.read(key_range(0, 1)), std::vector<float>(2, 0));
  });
}

TEST_P(TableStateTest, BadStateIsRefused) {
  on_each_layout([](Client& client) {
    const Table table = client.table("t", kOptions);
    EXPECT_THAT([&] { table.assign_state(key_range(0, 1), std::vector<float>(3)); },
                fails_with<InvalidArgument>("4 floats", "not 3"));
    EXPECT_THAT([&] { table.assign_state(std::vector<Key>{1, 1}, std::vector<float>(8)); },
                fails_with<InvalidArgument>("repeats a key"));
    EXPECT_THAT([&] { table.assign_state(key_range(0, 1), std::vector<float>(4, NAN)); },
                fails_with<InvalidArgument>("NaN"));
    EXPECT_EQ(table.size(), 0U);
  });
}

}  // namespace
}  // namespace hotrow::test
