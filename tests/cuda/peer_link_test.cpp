// The link between two GPUs of one machine.

#include <cuda_runtime_api.h>

#include <csignal>
#include <thread>

#include "host/device/open_device.h"
#include "host/server/shard_service.h"
#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"
#include "transport/connection.h"
#include "transport/listener.h"

namespace hotrow::test {
namespace {

using testing::Each;

class CudaPeerLink : public testing::Test {
 protected:
  void SetUp() override { HOTROW_NEED_GPUS(2); }

  static bool have_peer_access() {
    int can = 0;
    return cudaDeviceCanAccessPeer(&can, 0, 1) == cudaSuccess && can != 0;
  }
};

TEST_F(CudaPeerLink, StepsGiveTheSameBitsAsOnTheCpu) {
  Program server({"serve", "--listen", "127.0.0.1:0", "--device", "cuda:1"});
  Client client({.servers = {server.served_address()}, .device = "cuda:0"});
  EXPECT_EQ(client.transport(), have_peer_access() ? "shm" : "shm, staged");
  Client embedded({.device = "cpu"});
  SmallModel remote(client);
  SmallModel local(embedded);
  remote.steps(0, 3);
  local.steps(0, 3);
  EXPECT_EQ(remote.digest(), local.digest());
}

// Its listener, on the other GPU, keeps each payload and sends it back.
class CudaPeerPayloads : public CudaPeerLink {
 protected:
  struct End {
    explicit End(const char* name) : device(open_device(name)) {}

    std::unique_ptr<Device> device;
    Stager stager{*device};
    std::shared_ptr<transport::ProgressThread> thread =
        std::make_shared<transport::ProgressThread>(progress_options_for(stager));
  };

  void SetUp() override {
    HOTROW_NEED_GPUS(2);
    if (!have_peer_access()) GTEST_SKIP() << "these GPUs cannot reach each other";
    own = std::make_unique<End>("cuda:0");
    peer = std::make_unique<End>("cuda:1");
    const auto keep = [this](const transport::Request& request) {
      kept.push_back(request.message.payload);
      request.respond({request.message});
    };
    listener = std::make_unique<transport::Listener>(
        peer->thread, transport::Address("127.0.0.1:0"), transport::Credentials{"keeper", "secret"},
        transport::Listener::Handlers{keep});
    connection = transport::Connection::open(
        own->thread, {listener->address().text(), "the peer", {"keeper", "secret"}}, ample());
  }

  void fill(const Buffer& buffer, float value) const {
    const std::vector values(buffer.size() / sizeof(float), value);
    own->device->copy(buffer.data(), values.data(), buffer.size());
    own->device->synchronize();
  }
  Buffer send(const Buffer& payload) const {
    return await_reply(connection->request({"", payload}), "the peer", ample()).payload;
  }
  static std::vector<float> read_on(const End& end, const Buffer& buffer) {
    return download(*end.device, buffer.as<float>(), buffer.size() / sizeof(float));
  }

  std::unique_ptr<End> own, peer;
  std::vector<Buffer> kept;
  std::unique_ptr<transport::Listener> listener;
  std::unique_ptr<transport::Connection> connection;
};

TEST_F(CudaPeerPayloads, AreReadWhereTheyWereWrittenAndOutlastTheConnection) {
  BufferPool pool = connection->payload_memory().pool;
  Buffer payload = pool.acquire(4096);
  fill(payload, 1);
  EXPECT_THAT(read_on(*own, send(payload)), Each(1));
  ASSERT_TRUE(kept.front().on_gpu());
  fill(payload, 2);
  payload = {};
  connection.reset();
  fill(pool.acquire(4096), 3);
  pool = BufferPool();
  EXPECT_THAT(read_on(*peer, kept.front()), Each(2));
}

TEST_F(CudaPeerPayloads, FromOtherMemoryArriveOnTheSideThatTheyLeft) {
  for (const Buffer& payload : {own->stager.acquire(4096), allocate_host(4096)}) {
    fill(payload, 5);
    const Buffer echo = send(payload);
    EXPECT_EQ(echo.on_gpu(), payload.on_gpu());
    EXPECT_THAT(read_on(*own, echo), Each(5));
  }
}

TEST_F(CudaPeerLink, PeersThatAreStoppedAndKilledInTheMiddleOfWritesHoldUpNobody) {
  Program server({"serve", "--listen", "127.0.0.1:0", "--device", "cuda:1"});
  const std::string address = server.served_address();
  Client healthy({.servers = {address}, .device = "cuda:0", .updates = Updates::kAsync});
  const Table table = healthy.table("counts", {1, SGD{1}, Zeros{}});
  const std::vector<Key> keys = key_range(0, 50);
  Random random(3);
  constexpr int kRounds = 3;
  for (int round = 0; round < kRounds; ++round) {
    ChildProcess victim({{HOTROW_ENDLESS_PUSHER, address, "cuda:0", "50"}});
    ASSERT_TRUE(victim.await_line(ample()));
    std::this_thread::sleep_for(std::chrono::milliseconds(random.below(100)));
    for (const int signal : {SIGSTOP, SIGKILL}) {
      victim.send_signal(signal);
      healthy.push({{table, keys, std::vector<float>(keys.size(), -1)}});
    }
  }
  // Every push adds one to all of a table's values, so one that was torn would show.
  const std::vector<float> others = healthy.table("endless", {64, SGD{1}, Zeros{}}).pull(keys);
  EXPECT_GE(others.front(), kRounds);
  EXPECT_THAT(others, Each(others.front()));
  EXPECT_THAT(table.pull(keys), Each(2 * kRounds));
}

}  // namespace
}  // namespace hotrow::test
