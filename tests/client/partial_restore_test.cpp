// A restore can take some of a checkpoint's tables, or only its variables.

#include "tests/client/checkpoint_fixture.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class PartialRestoreTest : public BackEndTest {
 protected:
  // It saves the tables "a" and "b" and the variable "v", at version 2.
  PartialRestoreTest() {
    Client client({.device = "cpu"});
    const Table a = client.table("a", options);
    const Table b = client.table("b", {2});
    client.variable("v", Array(std::vector{7.F}));
    for (const std::uint64_t step : {1, 2}) {
      client.push({{a, keys, a.pull(keys)}, {b, keys, b.pull(keys)}});
      client.save(path, {.step = step, .increments = 1});
    }
    digest = a.digest();
  }

  static float value_of(const Variable& variable) { return variable.read().to_vector<float>()[0]; }

  TemporaryFolder folder;
  const std::string path = folder / "run";
  const std::vector<Key> keys = key_range(0, 30);
  const TableOptions options{.dim = 2, .optimizer = Adam{}, .policy = {.admission = 2}};
  std::uint64_t digest = 0;
};
HOTROW_ON_BOTH_BACK_ENDS(PartialRestoreTest);

TEST_P(PartialRestoreTest, ChosenTablesComeAloneAndOthersNeedNotFit) {
  Deployed job(folder, 2, GetParam());
  const Table wider = job.client.table("b", {3});
  wider.pull(keys);
  const Variable variable = job.client.variable("v", Array(std::vector{1.F}));
  job.client.restore(path, {.tables = {{"a"}}});
  EXPECT_EQ(job.client.table("a", options).digest(), digest);
  EXPECT_EQ(wider.size(), keys.size());
  EXPECT_EQ(value_of(variable), 1);
  EXPECT_EQ(job.client.version(), 0U);
  EXPECT_THAT([&] { job.client.save(path, {.step = 3, .keep = 1}); },
              fails_with<InvalidArgument>("another job's"));

  job.client.restore(path, {.tables = {{"a"}}, .variables = true});
  EXPECT_EQ(value_of(variable), 7);
  EXPECT_EQ(job.client.version(), 2U);
}

TEST_P(PartialRestoreTest, NoTablesMeansOnlyTheVariables) {
  Client client({.device = GetParam()});
  client.restore(path, {.tables = std::vector<std::string>()});
  EXPECT_THAT(client.tables(), ElementsAre());
  EXPECT_EQ(value_of(client.variable("v", Array(std::vector{1.F}))), 7);
}

TEST_P(PartialRestoreTest, AWrongNameIsRefusedBeforeAnythingChanges) {
  Client client({.device = GetParam()});
  const RestoreOptions wrong{.tables = std::vector<std::string>{"a", "c"}};
  EXPECT_THAT([&] { client.restore(path, wrong); },
              fails_with<InvalidArgument>("no table 'c'", "'a', 'b'"));
  EXPECT_THAT([&] { client.resume(path, {.tables = {{"a"}}}); },
              fails_with<InvalidArgument>("use restore"));
  EXPECT_THAT(client.tables(), ElementsAre());
  EXPECT_EQ(client.read_checkpoint(path).tables, (std::map<std::string, int>{{"a", 2}, {"b", 2}}));
}

TEST_P(PartialRestoreTest, AnOpenTableKeepsItsDim) {
  Client client({.device = GetParam()});
  client.restore(path);
  Table table = client.open_table("b");
  table.resize(3);
  EXPECT_THAT([&] { client.restore(path); }, fails_with<InvalidArgument>("dim 3", "dim 2"));
  EXPECT_EQ(table.read(keys).size(), 3 * keys.size());
}

}  // namespace
}  // namespace hotrow::test
