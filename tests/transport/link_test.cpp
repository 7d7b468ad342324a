// What the two ends of a connection agree on, and what a connector remembers of earlier ones.

#include "transport/link.h"

#include <atomic>
#include <list>

#include "host/base/environment.h"
#include "host/device/open_device.h"
#include "host/server/shard_service.h"
#include "tests/support/testing.h"
#include "transport/capabilities.h"
#include "transport/connection.h"
#include "transport/listener.h"
#include "transport/ucx/rdma_cards.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using transport::Address;
using transport::Connection;
using transport::GpuPayloads;
using transport::ProgressThread;

// A pool of host memory stands in for the GPU's, since no payload lands there.
std::shared_ptr<ProgressThread> gpu_worker(GpuPayloads payloads) {
  return std::make_shared<ProgressThread>(
      transport::ProgressOptions{.gpu_pool = BufferPool(), .gpu_payloads = payloads});
}

transport::Destination destination_at(const Address& address) {
  return {address.text(), "the peer", {"echo", "secret"}};
}

transport::Listener echo_listener(
    const std::function<void(transport::ConnectionId)>& on_disconnect = [](auto) {}) {
  const auto echo = [](const transport::Request& request) { request.respond({request.message}); };
  return {std::make_shared<ProgressThread>(transport::ProgressOptions{}),
          Address("127.0.0.1:0"),
          {"echo", "secret"},
          {echo, on_disconnect}};
}

// A listener that answers the connector's stance on GPUs with the one that it is given. Given none,
// it stays silent on UCX, as if its packets were dropped.
class ScriptedListener {
 public:
  explicit ScriptedListener(std::optional<std::string> stance) : stance_(std::move(stance)) {
    worker_.run([this] { watch_.emplace(worker_, socket_.descriptor(), [this] { accept(); }); });
  }
  ScriptedListener(const ScriptedListener&) = delete;
  ScriptedListener& operator=(const ScriptedListener&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a link is always shared
  ~ScriptedListener() {
    worker_.run([this] {
      watch_.reset();
      for (const Peer& peer : peers_) peer.link->close("the test is over");
      peers_.clear();
    });
  }

  transport::Destination destination() const { return destination_at(socket_.own_address()); }
  std::vector<std::string> stances_heard() {
    std::vector<std::string> copy;
    worker_.run([&] { copy = stances_heard_; });
    return copy;
  }

 private:
  struct Peer {
    transport::ListenerHandshake handshake{{"echo", "secret"}};
    std::shared_ptr<transport::Link> link;
    bool is_on_ucx = false;
  };

  void accept() {
    std::optional<transport::Socket> socket = socket_.accept();
    if (!socket) return;
    Peer& peer = peers_.emplace_back();
    const auto on_message = [this, &peer](std::uint64_t tag, const transport::Reply& content) {
      answer(peer, tag, content.message.head);
    };
    peer.link = std::make_shared<transport::Link>(
        worker_, std::move(*socket), true,
        transport::Channel::Callbacks{on_message, [](const std::string&) {}});
  }

  void answer(Peer& peer, std::uint64_t tag, const std::string& head) {
    transport::Link& link = *peer.link;
    if (!peer.handshake.succeeded()) {
      link.trust_peer();
      link.send(tag, {{peer.handshake.reply_to(head)}});
    } else if (peer.is_on_ucx) {
      stances_heard_.push_back(head);
      if (stance_) link.send(tag, {{*stance_}});
    } else if (head.empty()) {
      link.send(tag, {});
    } else {
      link.send(tag, {{link.answer_ucx(head)}});
      link.connect_ucx(head);
      peer.is_on_ucx = true;
    }
  }

  std::optional<std::string> stance_;
  transport::Socket socket_ = transport::Socket::listen_on(Address("127.0.0.1:0"));
  std::optional<ProgressThread::Watch> watch_;
  std::list<Peer> peers_;
  std::vector<std::string> stances_heard_;
  ProgressThread worker_{{}};
};

TEST(Link, TheEnvironmentSaysWhenPayloadsMayBeInGpuMemory) {
  const auto device = open_device("cpu");
  const Stager stager(*device);
  const std::string before = environment("HOTROW_GPU_PAYLOADS");
  const auto given = [&](const char* value) {
    EXPECT_EQ(setenv("HOTROW_GPU_PAYLOADS", value, 1), 0);
    return progress_options_for(stager).gpu_payloads;
  };
  EXPECT_EQ(given(""), GpuPayloads::kWhereFast);
  EXPECT_EQ(given("auto"), GpuPayloads::kWhereFast);
  EXPECT_EQ(given("direct"), GpuPayloads::kWherePossible);
  EXPECT_EQ(given("staged"), GpuPayloads::kNever);
  EXPECT_THAT([&] { given("yes"); },
              fails_with<InvalidArgument>("must be auto, direct or staged, not 'yes'"));
  given(before.c_str());
}

TEST(Link, GpuMemoryIsUsedOnlyIfBothEndsAreInFavour) {
  const bool is_able = transport::find_capabilities().moves_gpu_memory;
  for (const std::string stance : {"direct", ""}) {
    ScriptedListener listener(stance);
    const auto connection =
        Connection::open(gpu_worker(GpuPayloads::kWherePossible), listener.destination(), ample());
    EXPECT_EQ(connection->payload_memory().is_on_gpu, is_able && !stance.empty());
    EXPECT_THAT(listener.stances_heard(), ElementsAre(is_able ? "direct" : ""));
  }
}

// Each reason is logged once in a process, so each needs a new one.
TEST(LinkDeathTest, AStagedLinkSaysWhy) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto connect = [](GpuPayloads payloads) {
    const transport::Listener listener = echo_listener();
    const bool is_direct =
        Connection::open(gpu_worker(payloads), destination_at(listener.address()), ample())
            ->payload_memory()
            .is_on_gpu;
    _exit(is_direct ? 1 : 0);
  };
  const auto staged_since = [](const std::string& reason) {
    return HasSubstr("staged through pinned host memory, since " + reason);
  };
  const bool is_able = transport::find_capabilities().moves_gpu_memory;
  EXPECT_EXIT(connect(GpuPayloads::kNever), testing::ExitedWithCode(0),
              staged_since("HOTROW_GPU_PAYLOADS says so"));
  EXPECT_EXIT(connect(GpuPayloads::kWherePossible), testing::ExitedWithCode(0),
              staged_since(is_able ? "a peer cannot" : "this UCX has no CUDA support"));
  EXPECT_EXIT(connect(GpuPayloads::kWhereFast), testing::ExitedWithCode(0),
              staged_since("a peer on this machine cannot reach this GPU's memory"));
}

TEST(Link, AfterATrialOfUcxHasTimedOutTheNextPeerGetsNone) {
  const auto worker = gpu_worker(GpuPayloads::kWherePossible);
  ScriptedListener silent(std::nullopt);
  const transport::Listener sound = echo_listener();
  const auto transport_to_sound = [&] {
    return Connection::open(worker, destination_at(sound.address()), ample())->transport();
  };
  EXPECT_THAT(transport_to_sound(), HasSubstr("ucx:"));
  EXPECT_EQ(Connection::open(worker, silent.destination(), Deadline(6s))->transport(), "socket");
  EXPECT_EQ(transport_to_sound(), "socket");
}

TEST(Link, ANameThatNoLongerResolvesLeadsWhereItLastDid) {
  const transport::Listener listener = echo_listener();
  const auto worker = transport::make_socket_thread();
  transport::Destination known = destination_at(listener.address());
  transport::Destination unknown = destination_at(listener.address());
  Connection::open(worker, known, ample());
  // The resolver refuses a name with an empty label, and asks nobody.
  known.address = unknown.address = "no..name:1";
  EXPECT_NO_THROW(Connection::open(worker, known, ample()));
  EXPECT_THAT([&] { Connection::open(worker, unknown, ample()); },
              fails_with<transport::ConnectionLost>("cannot resolve"));
}

TEST(Link, OnlyAPeerThatHasSentARequestIsReportedAsGone) {
  std::atomic<int> gone = 0;
  {
    const transport::Listener listener = echo_listener([&](auto) { ++gone; });
    const auto worker = gpu_worker(GpuPayloads::kWherePossible);
    Connection::open(worker, destination_at(listener.address()), ample());
    const auto asking = Connection::open(worker, destination_at(listener.address()), ample());
    await_reply(asking->request({}), "the peer", ample());
  }
  EXPECT_EQ(gone, 1);
}

TEST(Link, TheUsersListOfDevicesPicksAmongTheRdmaPorts) {
  const auto among = [](std::string_view devices) {
    return transport::ports_among(devices, {"mlx5_1:1", "mlx5_10:1"});
  };
  EXPECT_THAT(among(""), testing::SizeIs(2));
  EXPECT_THAT(among("all"), testing::SizeIs(2));
  EXPECT_THAT(among("ib0,mlx5_1:1"), ElementsAre("mlx5_1:1"));
  EXPECT_THAT(among("mlx5_1"), ElementsAre("mlx5_1:1"));
  EXPECT_THAT(among("^mlx5_1:1"), ElementsAre("mlx5_10:1"));
  EXPECT_THAT(among("eth0"), testing::IsEmpty());
}

}  // namespace
}  // namespace hotrow::test
