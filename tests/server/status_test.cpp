// A server's status, as the probe, the metrics and `hotrow status` give it.
#include <httplib.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <future>
#include <thread>

#include "host/server/monitor/metrics_endpoint.h"
#include "host/server/monitor/status_probe.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

protocol::ShardStatus shard_status_of(const Server& server) {
  return monitor::StatusProbe(server.address(), std::chrono::seconds(30)).ask();
}

// The status code and the body.
std::pair<int, std::string> http_get(const std::string& address, const char* path) {
  const httplib::Result result = httplib::Client("http://" + address).Get(path);
  if (!result) throw std::runtime_error("nothing answers at " + address);
  return {result->status, result->body};
}

TEST(Histograms, GiveBoundsOnQuantilesOfWhatIsNew) {
  Histogram values = Histogram::geometric(1, 2, 4);
  EXPECT_THAT(values.bounds, ElementsAre(0, 1, 2, 4, 8));
  EXPECT_FALSE(values.quantile(0.5));
  for (const double value : {0.0, 0.0, 2.0, 3.0}) values.add(value);
  EXPECT_EQ(values.quantile(0.5), 0);
  EXPECT_EQ(values.quantile(0.75), 2);
  EXPECT_EQ(values.quantile(0.99), 4);
  const Histogram earlier = values;
  values.add(100);
  EXPECT_THAT(values.since(earlier).counts, ElementsAre(0, 0, 0, 0, 0, 1));
  EXPECT_EQ(values.since(earlier).sum, 100);
  EXPECT_EQ(values.since(earlier).quantile(0.5), 8);
}

class StatusTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(StatusTest);

TEST_P(StatusTest, ShowsEvictionsRefusalsAndTheHitRate) {
  Program server({"serve", "--device", GetParam(), "--memory", "1M", "--host-memory", "8M"});
  const std::string address = server.served_address();
  Client client = connect({.servers = {address}, .device = "cpu"});
  const Table table = client.table("t", {.dim = 1, .policy = {{}, Eviction::kLeastRecent, 10}});
  for (Key step = 0; step < 4; ++step) {
    const std::vector<Key> keys = key_range(step * 5, 5);
    client.push({{table, keys, table.pull(keys)}});
  }
  EXPECT_THROW(table.pull(key_range(100, 10)), OutOfMemory);

  const bool is_tiered = GetParam() == "cuda";
  Program status({"status", address, "--interval", "0.01"});
  ASSERT_EQ(status.finish(), 0);
  EXPECT_THAT(status.output(), HasSubstr("10 rows fit, 10 evicted, 1 calls refused"));
  EXPECT_EQ(status.output().find("100.0% hits") != std::string::npos, is_tiered);
  const std::string metrics =
      monitor::metrics_text(monitor::StatusProbe(address, std::chrono::seconds(30)).ask());
  EXPECT_THAT(metrics, HasSubstr(R"(hotrow_table_evicted_rows_total{table="t",shard="0"} 10)"));
  EXPECT_THAT(metrics, HasSubstr(R"(hotrow_table_refused_calls_total{table="t",shard="0"} 1)"));
  EXPECT_EQ(
      metrics.find(R"(hotrow_table_gpu_hits_total{table="t",shard="0"} 20)") != std::string::npos,
      is_tiered);
}

TEST_P(StatusTest, ShowsTheIdsThatAreLookedUpMostCountingRepeats) {
  Cluster cluster(2);
  Client client = cluster.connect({.device = GetParam()});
  const Table table = client.table("t", {1});
  Random random(1);
  for (int step = 0; step < 150; ++step) {
    std::vector<Key> keys(300);
    for (Key& key : keys) {
      const std::uint32_t draw = random.below(100);
      key = 100 + random.below(50);
      if (draw < 40) key = draw < 30 ? -7 : 42;
    }
    table.pull(keys);
  }
  const std::string address = cluster.server(0).address();
  const auto hot = monitor::StatusProbe(address, ample().timeout()).ask({true}).tables[0].hot_keys;
  ASSERT_EQ(hot.size(), 5U);
  EXPECT_EQ(hot[0].key, -7);
  EXPECT_NEAR(hot[0].share, 0.3, 0.04);
  EXPECT_EQ(hot[1].key, 42);
  EXPECT_NEAR(hot[1].share, 0.1, 0.03);
  Program status({"status", address, "--interval", "0.01"});
  ASSERT_EQ(status.finish(), 0);
  EXPECT_THAT(status.output(), HasSubstr("hottest ids: -7 ("));
}

TEST(Status, ShowsTheWorkerThatIsReadyLastEvenIfAllPushTogether) {
  Cluster cluster(1);
  std::vector<Client> workers;
  for (const int rank : {0, 1, 2})
    workers.push_back(cluster.connect({.device = "cpu", .rank = rank, .world_size = 3}));
  for (int step = 0; step < 2; ++step) {
    for (const int rank : {0, 2}) workers[rank].note_gradients_ready();
    std::this_thread::sleep_for(Duration(300));
    for (const int rank : {1, 0, 2}) workers[rank].push({});
  }
  Program status({"status", cluster.server(0).address(), "--interval", "0.01"});
  ASSERT_EQ(status.finish(), 0);
  EXPECT_THAT(status.output(), HasSubstr("rank 1: last in 100% of steps"));
  EXPECT_THAT(monitor::metrics_text(shard_status_of(cluster.server(0))),
              HasSubstr(R"(hotrow_step_delay_seconds_total{rank="1")"));
}

TEST_P(StatusTest, CountsWhatTheShardHoldsAndHasDone) {
  const TemporaryFolder folder;
  Cluster cluster(1, {.device = GetParam(), .memory = 64 << 20, .data_dir = folder.path()});
  Client client =
      cluster.connect({.device = "cpu", .updates = Updates::kQuorum, .version_tolerance = 1});
  const Table table = client.table("t", {4, Adagrad{}});
  table.pull(key_range(0, 100));
  const std::vector<float> gradients = {1, 1, 1, 1, NAN, 1, 1, 1};
  for (int age = 0; age < 3; ++age) client.push({{table, key_range(0, 2), gradients}});
  table.read(key_range(0, 1));
  EXPECT_THROW(client.table("t", {5}), InvalidArgument);
  EXPECT_FALSE(shard_status_of(cluster.server(0)).checkpoint);
  client.save("saved", {.step = 7});

  const protocol::ShardStatus status = shard_status_of(cluster.server(0));
  EXPECT_EQ(status.version, 2U);
  ASSERT_EQ(status.tables.size(), 1U);
  EXPECT_EQ(status.tables[0].stats, (TableStats{100, 2, 2}));
  EXPECT_GT(status.tables[0].occupancy.bytes, 100U * 32);
  // The rest is held for scratch.
  EXPECT_EQ(status.tables[0].occupancy.bytes + (4 << 20), status.memory_bytes);
  EXPECT_EQ(status.memory_limit, 64U << 20);
  EXPECT_EQ(status.checkpoint.value_or(protocol::CheckpointStatus{}).step, 7U);
  EXPECT_EQ(status.job.connected, 1U);

  const protocol::Activity& activity = status.activity;
  for (const auto& [kind, count] :
       {std::pair("pull", 1U), {"push", 3}, {"read", 1}, {"write", 0}}) {
    EXPECT_EQ(activity.requests.at(kind).seconds.total(), count) << kind;
  }
  EXPECT_GT(activity.requests.at("pull").seconds.sum, 0);
  EXPECT_EQ(activity.requests.at("other").errors, 1U);
  EXPECT_EQ(activity.bytes_received, client.traffic().sent);
  EXPECT_EQ(activity.bytes_sent, client.traffic().received);
  EXPECT_EQ(activity.staleness.sum, 0 + 1 + 2);
  EXPECT_EQ(activity.refused_pushes, 1U);
}

TEST(Status, NamesWhomAStepAndABarrierWaitFor) {
  Cluster cluster(1);
  std::vector<Client> workers;
  for (const int rank : {0, 1, 2})
    workers.push_back(cluster.connect({.device = "cpu", .rank = rank, .world_size = 3}));
  const auto job = [&] { return shard_status_of(cluster.server(0)).job; };
  EXPECT_THAT(job().missing_from_step, testing::IsEmpty());
  workers[1].push({});
  EXPECT_THAT(job().missing_from_step, ElementsAre(0, 2));
  Program table({"status", cluster.server(0).address(), "--interval", "0.01"});
  EXPECT_EQ(table.finish(), 0);
  EXPECT_THAT(table.output(),
              HasSubstr("3 connected, of a job of 3; the step waits for rank 0, 2"));
  workers[0].push({});
  workers[2].push({});

  auto first = std::async(std::launch::async, [&] { workers[0].barrier(); });
  for (const Deadline deadline(std::chrono::seconds(30));
       job().missing_from_barrier.empty() && !deadline.passed();) {
  }
  EXPECT_THAT(job().missing_from_barrier, ElementsAre(1, 2));
  EXPECT_THAT(job().missing_from_step, testing::IsEmpty());
  workers[1].close();
  workers[2].close();
  first.get();
}

TEST(Status, AServerProcessHasMetricsAndHealth) {
  Program server({"serve", "--device", "cpu", "--metrics", "127.0.0.1:0"});
  const std::string address = server.served_address();
  const std::string line = server.await_line("metrics are at http://");
  const std::string http = line.substr(line.find("127."), line.rfind('/') - line.find("127."));
  Client client = connect({.servers = {address}, .device = "cpu"});
  client.table("a\"b\\c\nd", {1}).pull(key_range(0, 5));

  EXPECT_EQ(http_get(http, "/healthz"), std::pair(200, std::string("ok\n")));
  EXPECT_EQ(http_get(http, "/other").first, 404);
  EXPECT_THAT(http_get(http, "/metrics").second,
              testing::AllOf(
                  HasSubstr(R"(hotrow_table_rows{table="a\"b\\c\nd",shard="0"} 5)"),
                  HasSubstr(R"(hotrow_request_seconds_bucket{kind="pull",shard="0",le="+Inf"} 1)"),
                  HasSubstr("# TYPE hotrow_sent_bytes_total counter")));

  Program second({"serve", "--device", "cpu", "--metrics", http});
  EXPECT_EQ(second.finish(), 2);
  EXPECT_THAT(second.output(), HasSubstr("cannot serve metrics on " + http));
  server.process().send_signal(SIGTERM);
  EXPECT_EQ(server.finish(), 0);
}

TEST(Status, HealthFailsWhileTheShardCannotServe) {
  std::atomic<bool> answers = true;
  const monitor::MetricsEndpoint endpoint("127.0.0.1:0", [&] {
    if (!answers) throw Timeout("the shard did not answer");
    return protocol::ShardStatus{.is_restoring = true};
  });
  EXPECT_EQ(http_get(endpoint.address(), "/healthz").first, 503);
  EXPECT_EQ(http_get(endpoint.address(), "/metrics").first, 200);
  answers = false;
  for (const char* path : {"/healthz", "/metrics"}) {
    EXPECT_EQ(http_get(endpoint.address(), path),
              std::pair(503, std::string("the shard did not answer\n")));
  }
}

TEST(Status, TheCommandMeasuresRatesAndReportsEachServerThatFails) {
  const TemporaryFolder folder;
  Cluster cluster(1, {.device = "cpu", .token = "secret"});
  const Server stranger({.device = "cpu", .token = "another"});
  Client client = cluster.connect({.device = "cpu", .token = "secret"});
  const Table table = client.table("t", {2});
  const std::jthread load([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) table.pull(key_range(0, 10));
  });
  const Environment environment = {
      {"HOTROW_SERVERS", cluster.server(0).address() + ',' + stranger.address()},
      {"HOTROW_TOKEN_FILE", folder.write("token", "secret\r\n")}};
  Program program({"status", "--json", "--interval", "0.5", "--timeout", "60"}, environment);
  EXPECT_EQ(program.finish(), 1);
  EXPECT_THAT(program.output(), testing::Not(HasSubstr("secret")));
  const nlohmann::json shards = nlohmann::json::parse(program.await_line("{\"shards\""))["shards"];
  EXPECT_EQ(shards[0]["tables"][0]["rows"], 10);
  const nlohmann::json& pulls = shards[0]["requests"]["pull"];
  EXPECT_GT(pulls["per_second"], 0);
  EXPECT_NEAR(shards[0]["sent_bytes_per_second"].get<double>() / pulls["per_second"].get<double>(),
              80, 1e-6);
  EXPECT_GE(pulls["p99_ms"], pulls["p50_ms"]);
  EXPECT_TRUE(shards[0]["requests"]["push"]["p50_ms"].is_null());
  EXPECT_THAT(shards[1]["error"], HasSubstr("different tokens"));

  for (const std::string& file : {folder / "absent", folder.write("empty", "\n")}) {
    Program server({"serve", "--device", "cpu"}, {{"HOTROW_TOKEN_FILE", file}});
    EXPECT_EQ(server.finish(), 2);
    EXPECT_THAT(server.output(), HasSubstr("HOTROW_TOKEN_FILE, " + file));
  }
}

}  // namespace
}  // namespace hotrow::test
