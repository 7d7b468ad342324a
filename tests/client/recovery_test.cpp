// Connections that drop, and servers that go away.

#include <atomic>
#include <future>

#include "host/server/shard_service.h"
#include "tests/support/testing.h"
#include "transport/listener.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

// A real shard behind a listener that can hang up instead of sending a reply.
class FlakyServer {
 public:
  FlakyServer()
      : listener_(std::make_shared<transport::ProgressThread>(transport::ProgressOptions{}),
                  transport::Address("127.0.0.1:0"), {protocol::kService},
                  {[this](transport::Request request) { pass_on(std::move(request)); },
                   [this](transport::ConnectionId id) { service_.disconnect(id); }}) {}
  FlakyServer(const FlakyServer&) = delete;
  FlakyServer& operator=(const FlakyServer&) = delete;
  ~FlakyServer() { service_.stop(); }

  std::string address() const { return listener_.address().text(); }
  void lose_replies(int count) { to_lose_ = count; }
  int still_to_lose() const { return to_lose_; }

 private:
  void pass_on(transport::Request request) {
    const auto head = protocol::decode<protocol::Request>(request.message.head);
    if (!std::holds_alternative<protocol::Join>(head) && to_lose_ > 0) {
      --to_lose_;
      request.respond = [](const transport::Reply&) {};
      service_.submit(std::move(request));
      throw Unavailable("a handler that throws ends its connection");
    }
    service_.submit(std::move(request));
  }

  std::atomic<int> to_lose_ = 0;
  ShardService service_{{.device = "cpu"}, checkpoint::Storage::nowhere()};
  transport::Listener listener_;
};

TEST(Recovery, APushWhoseReplyIsLostIsAppliedOnce) {
  FlakyServer server;
  Client client = connect({.servers = {server.address()}, .device = "cpu"});
  const Table table = client.table("t", {1, SGD{1}, Zeros{}});
  server.lose_replies(2);
  client.push({{table, Keys{1}, Floats{3}}});
  EXPECT_EQ(server.still_to_lose(), 0);
  server.lose_replies(1);
  EXPECT_THAT(table.pull(Keys{1}), ElementsAre(-3));
  EXPECT_EQ(table.stats().steps, 1U);
}

TEST(Recovery, RetriesAreBounded) {
  FlakyServer server;
  Client client = connect({.servers = {server.address()}, .device = "cpu"});
  server.lose_replies(100);
  EXPECT_THAT([&] { client.table("t", {1}); },
              fails_with<Unavailable>(server.address(), "again and again"));
}

TEST(Recovery, AServerThatHasGoneIsNamed) {
  auto server = std::make_unique<Server>(ServerOptions{.device = "cpu"});
  const std::string address = server->address();
  Client remote = connect({.servers = {address}, .device = "cpu"});
  Client direct = connect({.servers = {address}, .local_server = server.get(), .device = "cpu"});
  server.reset();
  EXPECT_THAT([&] { remote.barrier(); }, fails_with<Unavailable>("server 0 at " + address));
  EXPECT_THAT([&] { direct.barrier(); }, fails_with<Unavailable>("server 0 at " + address));
}

TEST(Recovery, ARestartedServerIsNotTakenForTheOldOne) {
  auto server = std::make_unique<Server>(ServerOptions{.device = "cpu"});
  const std::string address = server->address();
  Client client = connect({.servers = {address}, .device = "cpu"});
  const Table table = client.table("t", {1});
  server.reset();
  server = std::make_unique<Server>(ServerOptions{.listen = address, .device = "cpu"});
  EXPECT_THAT([&] { table.pull(Keys{1}); }, fails_with<Unavailable>(address, "has restarted"));
}

TEST(Recovery, AClientWaitsForAServerThatStartsLate) {
  const std::string address = Server({.device = "cpu"}).address();
  EXPECT_THAT([&] { connect({.servers = {address}, .device = "cpu", .timeout = 300ms}); },
              fails_with<Timeout>(address, "within 0.3 s"));
  auto early = std::async(std::launch::async, [&] {
    return connect({.servers = {address}, .device = "cpu"}).all_gather("here");
  });
  std::this_thread::sleep_for(200ms);
  const Server server({.listen = address, .device = "cpu"});
  EXPECT_THAT(early.get(), ElementsAre("here"));
}

TEST(Recovery, TheErrorOfADroppedTicketComesWithTheNextPush) {
  const Cluster cluster(1, {.device = "cpu", .memory = 1 << 20});
  Client client = cluster.connect();
  const Table table = client.table("t", {kMaxDim});
  const Keys keys = key_range(0, 100);
  const Floats gradients(keys.size() * kMaxDim);
  std::ignore = client.push_async(std::vector<Gradient>{{table, keys, gradients}});
  EXPECT_THAT([&] { client.push({}); }, fails_with<OutOfMemory>("'t'"));
  EXPECT_NO_THROW(client.push({}));
}

}  // namespace
}  // namespace hotrow::test
