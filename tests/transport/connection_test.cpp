#include "transport/connection.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/support/testing.h"
#include "transport/listener.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using transport::Address;
using transport::Connection;
using transport::Credentials;

Deadline ample() { return Deadline(30s); }

Buffer patterned(std::size_t size) {
  Buffer buffer = allocate_host(size);
  for (std::size_t i = 0; i < size; ++i) buffer.data()[i] = static_cast<std::byte>(i % 251);
  return buffer;
}

// Echoes each request, except that it sits on those whose head is "hold".
class ConnectionTest : public testing::Test {
 protected:
  static std::shared_ptr<transport::Worker> new_worker() {
    return std::make_shared<transport::Worker>(transport::WorkerOptions{});
  }

  std::unique_ptr<Connection> connect(const Credentials& credentials = {"echo", "secret"}) {
    return Connection::open(client_worker_, {address_, "the peer", credentials}, ample());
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
  std::shared_ptr<transport::Worker> client_worker_ = new_worker();
};

TEST_F(ConnectionTest, CarriesHeadsAndPayloadsOfAnySize) {
  const auto connection = connect();
  EXPECT_EQ(connection->transport(), "ucx:tcp/lo");
  for (const std::size_t head_size : {0U, 1U, 8000U, 70'000U, 1U << 20}) {
    for (const std::size_t size : {0U, 1U, 9000U, 65'537U, 5U << 20}) {
      const Buffer text = patterned(head_size);
      const Message sent{{text.as<char>(), head_size}, patterned(size)};
      const Message back = finish(connection->request(sent, ample()));
      EXPECT_TRUE(back.head == sent.head);
      ASSERT_EQ(back.payload.size(), size);
      EXPECT_TRUE(std::equal(back.payload.data(), back.payload.data() + size, sent.payload.data()));
    }
  }
}

TEST_F(ConnectionTest, SmallRequestsDoNotOvertakeLargeOnes) {
  const auto connection = connect();
  std::vector<std::size_t> sizes;
  std::vector<std::future<transport::Reply>> replies;
  const Buffer large = patterned(2 << 20);
  for (int i = 0; i < 40; ++i) {
    const Buffer payload = i % 3 == 0 ? large : Buffer{};
    sizes.push_back(payload.size());
    replies.push_back(connection->request({"", payload}, ample()));
  }
  for (auto& reply : replies) finish(std::move(reply));
  EXPECT_EQ(sizes_received(), sizes);
}

TEST_F(ConnectionTest, AnErrorKeepsItsTypeAndNamesThePeer) {
  const auto connection = connect();
  EXPECT_THAT([&] { finish(connection->request({"fail"}, ample())); },
              fails_with<OutOfMemory>("the peer: full"));
}

TEST_F(ConnectionTest, ASilentPeerMakesSendersWaitAndThenTimeOut) {
  const auto connection = connect();
  const auto times_out = fails_with<Timeout>("the peer did not answer within 0.05 s");
  EXPECT_THAT([&] { finish(connection->request({"hold"}, ample()), Deadline(50ms)); }, times_out);
  for (std::size_t i = 1; i < transport::kWindow; ++i) connection->request({"hold"}, ample());
  EXPECT_THAT([&] { connection->request({"one too many"}, Deadline(50ms)); }, times_out);
  EXPECT_EQ(finish(connect()->request({"others go on"}, ample())).head, "others go on");
}

TEST_F(ConnectionTest, LosingThePeerFailsWhatIsUnanswered) {
  const auto connection = connect();
  auto held = connection->request({"hold"}, ample());
  auto in_flight = connection->request({"hold", patterned(32 << 20)}, ample());
  stop_listening();
  const auto is_lost = fails_with<transport::ConnectionLost>("the peer");
  EXPECT_THAT([&] { finish(std::move(held)); }, is_lost);
  EXPECT_THAT([&] { finish(std::move(in_flight)); }, is_lost);
  EXPECT_THAT([&] { finish(connection->request({}, ample())); }, is_lost);
  EXPECT_THAT([&] { connect(); }, is_lost);
}

TEST_F(ConnectionTest, OnlyAPeerWithTheTokenAndProtocolGetsThrough) {
  EXPECT_THAT([&] { connect({"echo", "guess"}); }, fails_with<InvalidArgument>("different tokens"));
  EXPECT_THAT([&] { connect({"echo", ""}); }, fails_with<InvalidArgument>("different tokens"));
  EXPECT_THAT([&] { connect({"echo 2", "secret"}); },
              fails_with<InvalidArgument>("speaks only 'echo'"));

  Connection stranger(new_worker(), {address(), "the peer", {}});
  EXPECT_THROW(finish(stranger.request({"no handshake"}, ample())), InvalidArgument);
  EXPECT_THROW(finish(stranger.request({"", patterned(10)}, ample())), transport::ConnectionLost);
  EXPECT_THAT(sizes_received(), testing::IsEmpty());
}

TEST_F(ConnectionTest, APeerPastTheLimitIsToldSoAndASilentOneLosesItsPlace) {
  const Credentials credentials{"echo", "secret"};
  const auto echo_back = [](const transport::Request& request) {
    request.respond({request.message});
  };
  const transport::Listener listener(new_worker(), Address("127.0.0.1:0"), credentials, {echo_back},
                                     {.connections = 2, .handshake = 500ms});
  const auto open = [&] {
    return Connection::open(new_worker(), {listener.address(), "the peer", credentials}, ample());
  };
  const auto first = open();
  Connection stranger(new_worker(), {listener.address(), "the peer", {}});
  EXPECT_THROW(finish(stranger.request({"no handshake"}, ample())), InvalidArgument);
  std::this_thread::sleep_for(600ms);
  const auto second = open();
  EXPECT_THROW(finish(stranger.request({}, ample())), transport::ConnectionLost);
  EXPECT_THAT(open, fails_with<InvalidArgument>("its limit of 2 connections"));
  EXPECT_EQ(finish(first->request({"still served"}, ample())).head, "still served");
}

TEST_F(ConnectionTest, ListeningNeedsAFreePortAndOffLoopbackAToken) {
  const auto listen_on = [](const Address& where) {
    return [where] { transport::Listener(new_worker(), where, {"echo"}, {}); };
  };
  EXPECT_THAT(listen_on(address()), fails_with<InvalidArgument>("the port is in use"));
  EXPECT_THAT(listen_on(Address("0.0.0.0:0")), fails_with<InvalidArgument>("HOTROW_TOKEN"));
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

TEST(Loopback, AJobThereListensNowhereElse) {
  const Cluster cluster(1);
  const Client client = cluster.connect();
  const std::vector<std::string> addresses = listening_addresses();
  EXPECT_GE(addresses.size(), 1U);
  EXPECT_THAT(addresses, testing::Each(testing::StartsWith("0100007F:")));
}

}  // namespace
}  // namespace hotrow::test
