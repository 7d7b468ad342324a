#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using Jobs = ClusterSpec::Jobs;
using Task = ClusterSpec::Task;

constexpr const char* kConfig = R"({"cluster": {"chief": ["h:2222"], "ps": ["a:2222", "b:2222"],
    "worker": ["c:2222"]}, "task": {"type": "ps", "index": "1"}, "rpc_layer": "grpc"})";

Jobs usual() { return {{"chief", {"h:1"}}, {"ps", {"a:1"}}, {"worker", {"c:1"}}}; }

// With `job` replaced, or removed if it has no addresses.
void expect_refused(const std::string& job, const std::vector<std::string>& addresses,
                    const std::optional<Task>& task, const char* words) {
  Jobs jobs = usual();
  jobs[job] = addresses;
  if (addresses.empty()) jobs.erase(job);
  EXPECT_THAT([&] { return ClusterSpec(jobs, task); }, fails_with<InvalidArgument>(words));
}

TEST(ClusterSpec, GivesEachTaskItsOptions) {
  const ServerOptions server = ClusterSpec::from_json(kConfig).server_options({.device = "cpu"});
  EXPECT_EQ(std::tie(server.listen, server.shard, server.shard_count, server.device),
            std::tuple("b:2222", 1, 2, "cpu"));
  const ClientOptions client = ClusterSpec::from_json(kConfig, Task{"worker", 0}).client_options();
  EXPECT_THAT(client.servers, testing::ElementsAre("a:2222", "b:2222"));
  EXPECT_EQ(std::tie(client.rank, client.world_size), std::tuple(0, 1));
  EXPECT_THAT([] { ClusterSpec::from_json(kConfig).client_options(); },
              fails_with<InvalidArgument>("is 'ps'"));
}

TEST(ClusterSpec, ComesFromTfConfigOrAFile) {
  const TemporaryFolder folder;
  const std::string path = folder.write("spec", std::string("\xef\xbb\xbf") + kConfig + "\r\n");
  EXPECT_EQ(ClusterSpec::from_file(path).task(), (Task{"ps", 1}));
  EXPECT_THAT([&] { ClusterSpec::from_file(path + "x"); },
              fails_with<InvalidArgument>("cannot read", "specx"));
  ASSERT_EQ(setenv("TF_CONFIG", kConfig, 1), 0);
  EXPECT_EQ(ClusterSpec::from_environment().workers().size(), 1U);
  ASSERT_EQ(unsetenv("TF_CONFIG"), 0);
  EXPECT_THAT([] { ClusterSpec::from_environment(); },
              fails_with<InvalidArgument>("TF_CONFIG", "must be non-empty"));
}

TEST(ClusterSpec, RefusesAnArbitraryJobName) {
  expect_refused("some_arbitrary_name", {"x:1"}, Task{"foobar"}, "Disallowed task type");
}

TEST(ClusterSpec, RefusesAnArbitraryTaskType) {
  expect_refused("chief", {"h:1"}, Task{"foobar"}, "Unrecognized task_type: foobar");
}

TEST(ClusterSpec, RefusesATaskWhoseJobIsMissingExceptAnEvaluator) {
  expect_refused("worker", {}, Task{"worker"}, "not found in cluster_spec");
  EXPECT_EQ(ClusterSpec(usual(), Task{"evaluator"}).task(), Task{"evaluator"});
}

TEST(ClusterSpec, RefusesMoreThanOneChiefOrEvaluator) {
  expect_refused("chief", {"h:1", "h:2", "h:3"}, Task{"chief", 1}, "at most one 'chief'");
  expect_refused("evaluator", {"e:1", "e:2"}, Task{"ps", 9}, "at most one 'evaluator'");
}

TEST(ClusterSpec, RefusesAnIndexOutsideItsJob) {
  expect_refused("worker", {}, Task{"ps", 1}, "exceeds the maximum id");
  expect_refused("chief", {}, Task{"ps", -1}, "negative");
}

TEST(ClusterSpec, NeedsAWorker) { expect_refused("worker", {}, Task{"ps"}, "at least one worker"); }

TEST(ClusterSpec, NeedsAServer) { expect_refused("ps", {}, Task{"worker"}, "at least one ps"); }

TEST(ClusterSpec, SaysWhatIsWrongWithItsText) {
  const std::map<std::string, const char*> cases = {
      {"{", "not valid JSON"},
      {"[]", "must be a JSON object"},
      {R"({"task": {"type": "ps"}})", "must be non-empty"},
      {R"({"cluster": {"ps": "a:1"}})", "job 'ps' must be a list"},
      {R"({"cluster": {"ps": ["a"], "worker": ["b:1"]}})", "'a' in job 'ps' is not host:port"},
      {R"({"cluster": {"ps": ["a:1", "a:1"], "worker": ["b:1"]}})", "two ps tasks"},
      {R"({"cluster": {"ps": ["a:1,b:1"], "worker": ["b:1"]}})", "is not host:port"},
      {R"({"cluster": {}, "task": {"type": "ps", "id": 1}})", "needs an"},
      {R"({"cluster": {}, "task": {"type": "ps", "index": 1.5}})", "whole number, not 1.5"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { ClusterSpec::from_json(each.first); },
                fails_with<InvalidArgument>(each.second));
  }
}

}  // namespace
}  // namespace hotrow::test
