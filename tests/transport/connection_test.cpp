#include "transport/connection.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <latch>
#include <set>
#include <sstream>

#include "tests/support/testing.h"
#include "transport/listener.h"
#include "transport/socket/socket.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using transport::Address;
using transport::Connection;
using transport::Credentials;

// On loopback and with no GPU, only this has UCX carry messages.
constexpr auto kOverUcx = transport::GpuPayloads::kWherePossible;

Buffer patterned(std::size_t size) {
  Buffer buffer = allocate_host(size);
  for (std::size_t i = 0; i < size; ++i) buffer.data()[i] = static_cast<std::byte>(i % 251);
  return buffer;
}

std::shared_ptr<transport::ProgressThread> worker_for(const std::string& carrier) {
  return std::make_shared<transport::ProgressThread>(transport::ProgressOptions{
      .uses_ucx = carrier != "socket",
      .gpu_payloads = carrier == "ucx" ? kOverUcx : transport::GpuPayloads::kWhereFast,
      .shares_memory = true});
}

std::string finish_head(Connection& connection, const std::string& head) {
  return await_reply(connection.request({head}), "the peer", ample()).head;
}

transport::Listener echo_listener(const std::string& carrier,
                                  const std::string& address = "127.0.0.1:0",
                                  transport::ListenerLimits limits = {}) {
  const auto echo = [](const transport::Request& request) { request.respond({request.message}); };
  return {worker_for(carrier), Address(address), {"echo", "secret"}, {echo}, limits};
}

std::unique_ptr<Connection> connect_to(const transport::Listener& listener,
                                       const std::string& carrier) {
  return Connection::open(worker_for(carrier),
                          {listener.address().text(), "the peer", {"echo", "secret"}}, ample());
}

transport::Socket silent_stranger(const Address& address) {
  return transport::Socket::connect_to(address, "the peer", ample(), {});
}

// Waits for it.
bool is_hung_up_on(const transport::Socket& socket) {
  pollfd source{socket.descriptor(), POLLRDHUP, 0};
  return poll(&source, 1, transport::poll_timeout(ample().time())) == 1;
}

// The local addresses of this process's listening sockets, as /proc/net writes them.
std::vector<std::string> listening_addresses() {
  std::set<std::string> own;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    own.insert(std::filesystem::read_symlink(entry, closed_meanwhile));
  }
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
      std::istringstream words(line);
      const std::vector<std::string> column{std::istream_iterator<std::string>(words), {}};
      if (column[3] == "0A" && own.contains("socket:[" + column[9] + "]"))
        addresses.push_back(column[1]);
    }
  }
  return addresses;
}

// Echoes each request, except that it sits on those whose head is "hold".
class ConnectionTest : public testing::TestWithParam<std::string> {
 protected:
  static std::shared_ptr<transport::ProgressThread> new_worker() { return worker_for(GetParam()); }

  std::unique_ptr<Connection> connect(const Credentials& credentials = {"echo", "secret"}) {
    return Connection::open(client_worker_, {address_.text(), "the peer", credentials}, ample());
  }

  static Message finish(std::future<transport::Reply> reply, const Deadline& deadline = ample()) {
    return await_reply(std::move(reply), "the peer", deadline);
  }

  std::vector<std::size_t> sizes_received() {
    const std::lock_guard lock(mutex_);
    return sizes_;
  }

  void stop_listening() { listener_.reset(); }
  const Address& address() const { return address_; }

 private:
  void echo(const transport::Request& request) {
    const std::lock_guard lock(mutex_);
    sizes_.push_back(request.message.payload.size());
    if (request.message.head == "fail")
      return request.respond(transport::Reply::failure(OutOfMemory("full")));
    if (request.message.head != "hold") request.respond({request.message});
  }

  std::mutex mutex_;
  std::vector<std::size_t> sizes_;
  std::unique_ptr<transport::Listener> listener_ = std::make_unique<transport::Listener>(
      new_worker(), Address("127.0.0.1:0"), Credentials{"echo", "secret"},
      transport::Listener::Handlers{[this](const transport::Request& request) { echo(request); }});
  Address address_ = listener_->address();
  std::shared_ptr<transport::ProgressThread> client_worker_ = new_worker();
};
INSTANTIATE_TEST_SUITE_P(, ConnectionTest, testing::Values("ucx", "shm", "socket"),
                         [](const auto& each) { return each.param; });

TEST_P(ConnectionTest, CarriesHeadsAndPayloadsOfAnySize) {
  const auto connection = connect();
  EXPECT_EQ(connection->transport(), GetParam() == "ucx" ? "ucx:posix/memory" : GetParam());
  for (const std::size_t head_size : {0U, 1U, 8000U, 70'000U, 1U << 20}) {
    for (const std::size_t size : {0U, 1U, 9000U, 65'537U, 5U << 20}) {
      const Buffer text = patterned(head_size);
      const Message sent{{text.as<char>(), head_size}, patterned(size)};
      const Message back = finish(connection->request(sent));
      EXPECT_TRUE(back.head == sent.head);
      ASSERT_EQ(back.payload.size(), size);
      EXPECT_TRUE(std::equal(back.payload.data(), back.payload.data() + size, sent.payload.data()));
    }
  }
}

TEST_P(ConnectionTest, SmallRequestsDoNotOvertakeLargeOnes) {
  const auto connection = connect();
  std::vector<std::size_t> sizes;
  std::vector<std::future<transport::Reply>> replies;
  const Buffer large = patterned(2 << 20);
  for (int i = 0; i < 40; ++i) {
    const Buffer payload = i % 3 == 0 ? large : Buffer{};
    sizes.push_back(payload.size());
    replies.push_back(connection->request({"", payload}));
    if (replies.size() < transport::kWindow) continue;
    for (auto& reply : std::exchange(replies, {})) finish(std::move(reply));
  }
  EXPECT_EQ(sizes_received(), sizes);
}

TEST_P(ConnectionTest, AnErrorKeepsItsTypeAndNamesThePeer) {
  const auto connection = connect();
  EXPECT_THAT([&] { finish(connection->request({"fail"})); },
              fails_with<OutOfMemory>("the peer: full"));
}

TEST_P(ConnectionTest, ASilentPeerTimesOutAndOneThatPassesTheWindowIsHungUpOn) {
  const auto connection = connect();
  EXPECT_THAT([&] { finish(connection->request({"hold"}), Deadline(50ms)); },
              fails_with<Timeout>("the peer did not answer within 0.05 s"));
  for (std::size_t i = 1; i < transport::kWindow; ++i) connection->request({"hold"});
  EXPECT_THROW(finish(connection->request({"one too many"})), transport::ConnectionLost);
  EXPECT_EQ(finish(connect()->request({"others go on"})).head, "others go on");
}

TEST_P(ConnectionTest, LosingThePeerFailsWhatIsUnanswered) {
  const auto connection = connect();
  auto held = connection->request({"hold"});
  auto in_flight = connection->request({"hold", patterned(32 << 20)});
  stop_listening();
  const auto is_lost = fails_with<transport::ConnectionLost>("the peer");
  EXPECT_THAT([&] { finish(std::move(held)); }, is_lost);
  EXPECT_THAT([&] { finish(std::move(in_flight)); }, is_lost);
  EXPECT_THAT([&] { finish(connection->request({})); }, is_lost);
  EXPECT_THAT([&] { connect(); }, is_lost);
}

TEST_P(ConnectionTest, OnlyAPeerWithTheTokenAndProtocolGetsThrough) {
  EXPECT_THAT([&] { connect({"echo", "guess"}); }, fails_with<InvalidArgument>("different tokens"));
  EXPECT_THAT([&] { connect({"echo", ""}); }, fails_with<InvalidArgument>("different tokens"));
  EXPECT_THAT([&] { connect({"echo 2", "secret"}); },
              fails_with<InvalidArgument>("speaks only 'echo'; run one version"));
  EXPECT_THAT([&] { connect({"other", "secret"}); },
              fails_with<InvalidArgument>("was asked for another service"));

  Connection stranger(new_worker(), {address().text(), "the peer", {}}, ample());
  EXPECT_THROW(finish(stranger.request({"no handshake"})), InvalidArgument);
  EXPECT_THROW(finish(stranger.request({"", patterned(10)})), transport::ConnectionLost);
  EXPECT_THAT(sizes_received(), testing::IsEmpty());
}

TEST_P(ConnectionTest, APeerPastTheLimitIsToldSo) {
  const transport::Listener listener = echo_listener(GetParam(), "127.0.0.1:0", {.connections = 2});
  const auto first = connect_to(listener, GetParam());
  const transport::Socket takes_no_place = silent_stranger(listener.address());
  const auto second = connect_to(listener, GetParam());
  EXPECT_THAT([&] { connect_to(listener, GetParam()); },
              fails_with<InvalidArgument>("its limit of 2 connections"));
  EXPECT_EQ(finish_head(*first, "still served"), "still served");
}

TEST_P(ConnectionTest, APayloadPastTheLimitIsPassedOverAndItsHeadArrivesInOrder) {
  constexpr std::size_t kLimit = 1000;
  std::atomic<std::size_t> most_taken = 0;
  const BufferPool pool([&](std::size_t bytes) {
    most_taken = std::max(most_taken.load(), bytes);
    return allocate_host(bytes);
  });
  std::string heads;
  const auto describe_payload = [&](const transport::Request& request) {
    const auto& [head, payload] = request.message;
    heads += head;
    request.respond({{heads + (payload.is_dropped() ? " dropped " : " took ") +
                      std::to_string(payload.size())}});
  };
  const transport::Listener listener(
      std::make_shared<transport::ProgressThread>(transport::ProgressOptions{
          .host_pool = pool, .largest_payload = kLimit, .shares_memory = true}),
      Address("127.0.0.1:0"), {"echo", "secret"}, {describe_payload});
  const auto connection = connect_to(listener, GetParam());
  auto large = connection->request({"a", patterned(5 << 20)});
  auto small = connection->request({"b", patterned(kLimit + 1)});
  auto fitting = connection->request({"c", patterned(kLimit)});
  EXPECT_EQ(finish(std::move(large)).head, "a dropped 5242880");
  EXPECT_EQ(finish(std::move(small)).head, "ab dropped 1001");
  EXPECT_EQ(finish(std::move(fitting)).head, "abc took 1000");
  EXPECT_EQ(most_taken, 4096U);
}

TEST_P(ConnectionTest, StrayBytesLeaveItServing) {
  const auto connection = connect();
  Random random(15);
  std::vector<std::string> strays = {std::string(17, '\0'),
                                     std::string(64, '\0'),
                                     std::string(9000, '\xff'),
                                     "GET / HTTP/1.1\r\n\r\n",
                                     "hotrow/1" + std::string(99, '\xff'),
                                     "hotrow/1" + std::string(99, '\0'),
                                     "hot",
                                     ""};
  for (int i = 0; i < 20; ++i) {
    std::string& stray = strays.emplace_back(random.below(300), '\0');
    std::ranges::generate(stray, [&] { return static_cast<char>(random.bits()); });
  }
  for (const std::string& stray : strays) {
    const transport::Socket socket = silent_stranger(address());
    ASSERT_EQ(send(socket.descriptor(), stray.data(), stray.size(), MSG_NOSIGNAL),
              std::ssize(stray));
    EXPECT_EQ(finish_head(*connection, "served"), "served");
  }
  EXPECT_EQ(connect()->transport(), connection->transport());
  EXPECT_EQ(sizes_received().size(), strays.size());
}

TEST_P(ConnectionTest, OnlyTheListenerOpensAPort) {
  const auto connection = connect();
  EXPECT_EQ(finish_head(*connection, "served"), "served");
  EXPECT_THAT(listening_addresses(), testing::SizeIs(1));
}

TEST_P(ConnectionTest, WorksOverIpv6) {
  if (!std::ifstream("/proc/net/if_inet6").ignore().good()) GTEST_SKIP() << "there is no IPv6 here";
  const transport::Listener listener = echo_listener(GetParam(), "[::1]:0");
  EXPECT_THAT(listener.address().text(), testing::StartsWith("[::1]:"));
  const auto connection = connect_to(listener, GetParam());
  EXPECT_EQ(connection->transport(), connect()->transport());
  const Message back = finish(connection->request({"", patterned(1 << 20)}));
  EXPECT_EQ(back.payload.size(), 1U << 20);
}

TEST_P(ConnectionTest, ListeningNeedsAFreePortAndOffLoopbackAToken) {
  const auto listen_on = [](const Address& where) {
    return [where] { transport::Listener(new_worker(), where, {"echo"}, {}); };
  };
  EXPECT_THAT(listen_on(address()), fails_with<InvalidArgument>("the port is in use"));
  EXPECT_THAT(listen_on(Address("0.0.0.0:0")), fails_with<InvalidArgument>("HOTROW_TOKEN"));
}

TEST(Connection, SilentStrangersAreHungUpOnWhenTheyAreManyOrLate) {
  const transport::Listener crowded = echo_listener("socket", "127.0.0.1:0", {.strangers = 2});
  const auto member = connect_to(crowded, "socket");
  std::vector<transport::Socket> strangers;
  strangers.reserve(3);
  for (int i = 0; i < 3; ++i) strangers.push_back(silent_stranger(crowded.address()));
  EXPECT_TRUE(is_hung_up_on(strangers.front()));
  EXPECT_EQ(finish_head(*member, "served"), "served");
  EXPECT_EQ(finish_head(*connect_to(crowded, "socket"), "served"), "served");

  const transport::Listener brisk = echo_listener("socket", "127.0.0.1:0", {.handshake = 50ms});
  EXPECT_TRUE(is_hung_up_on(silent_stranger(brisk.address())));
}

TEST(Connection, StaysOnItsSocketIfThePeerHasNoUcx) {
  const transport::Listener listener = echo_listener("socket");
  for (const char* carrier : {"ucx", "shm"}) {
    const auto connection = connect_to(listener, carrier);
    EXPECT_EQ(connection->transport(), "socket");
    EXPECT_EQ(finish_head(*connection, "served"), "served");
  }
}

TEST(Connection, AForkedChildDoesNotHideThatASocketHasClosed) {
  const transport::Socket listening = transport::Socket::listen_on(Address("127.0.0.1:0"));
  std::optional<transport::Socket> own = silent_stranger(listening.own_address());
  const transport::Socket peer =
      listening.accept().value();  // NOLINT(*-optional-access): it throws
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    sleep(60);
    _exit(0);
  }
  own.reset();
  EXPECT_TRUE(is_hung_up_on(peer));
  EXPECT_EQ(kill(child, SIGKILL), 0);
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
}

// With UCX's cma lane, as with CUDA IPC, the receiver copies from the sender's memory itself.
TEST(Connection, ABufferThatAStalledPeerMayYetReadIsNeverUsedAgain) {
  const auto is_reused_after_giving_up = [] {
    std::latch has_stalled(1);
    std::latch may_go_on(1);
    const auto stall = [&](const transport::Request& request) {
      if (request.message.head != "stall") return;
      has_stalled.count_down();
      may_go_on.wait();
    };
    const transport::Listener listener(worker_for("ucx"), Address("127.0.0.1:0"),
                                       {"echo", "secret"}, {stall});
    auto connection = connect_to(listener, "ucx");
    const std::string lanes = connection->transport();
    connection->request({"stall"});
    has_stalled.wait();
    const BufferPool pool;
    Buffer payload = pool.acquire(8 << 20);
    const std::byte* const sent = payload.data();
    std::memset(payload.data(), 0, payload.size());
    connection->request({"", std::move(payload)});
    connection.reset();
    const bool is_reused = pool.acquire(8 << 20).data() == sent;
    may_go_on.count_down();
    return std::pair(lanes, is_reused);
  };
  EXPECT_THAT(is_reused_after_giving_up(), testing::Pair("ucx:posix/memory", true));
  ASSERT_EQ(setenv("UCX_CMA_MEMORY_INVALIDATE", "y", 1), 0);
  EXPECT_THAT(is_reused_after_giving_up(), testing::Pair(testing::HasSubstr("cma/"), false));
  ASSERT_EQ(unsetenv("UCX_CMA_MEMORY_INVALIDATE"), 0);
}

TEST(Loopback, AJobThereListensNowhereElse) {
  const Cluster cluster(1);
  const Client client = cluster.connect();
  const std::vector<std::string> addresses = listening_addresses();
  EXPECT_GE(addresses.size(), 1U);
  EXPECT_THAT(addresses, testing::Each(testing::StartsWith("0100007F:")));
}

}  // namespace
}  // namespace hotrow::test
