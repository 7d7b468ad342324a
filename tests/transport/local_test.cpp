// The link between two processes of one machine.

#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "tests/support/program.h"
#include "tests/support/testing.h"
#include "transport/connection.h"
#include "transport/link.h"
#include "transport/listener.h"
#include "transport/local/local_channel.h"

namespace hotrow::test {
namespace {

using transport::SharedMemory;
using transport::SharedRange;

Buffer filled(const BufferPool& pool, std::size_t bytes, int value) {
  Buffer buffer = pool.acquire(bytes);
  std::memset(buffer.data(), value, bytes);
  return buffer;
}

bool holds_only(const Buffer& buffer, int value) {
  return std::ranges::count(std::span(buffer.as<char>(), buffer.size()), value) ==
         static_cast<std::ptrdiff_t>(buffer.size());
}

// Its listener keeps the payload of each request whose head is "keep", as a shard keeps a push.
class LocalLink : public testing::Test {
 protected:
  static std::shared_ptr<transport::ProgressThread> new_thread() {
    return std::make_shared<transport::ProgressThread>(
        transport::ProgressOptions{.shares_memory = true});
  }

  void ask(const std::string& head, const Buffer& payload) {
    await_reply(connection->request({head, payload}), "the peer", ample());
  }

  std::vector<Buffer> kept;
  transport::Listener listener{new_thread(),
                               transport::Address("127.0.0.1:0"),
                               {"keeper", "secret"},
                               {[this](const transport::Request& request) {
                                 if (request.message.head == "keep")
                                   kept.push_back(request.message.payload);
                                 request.respond({});
                               }}};
  std::unique_ptr<transport::Connection> connection = transport::Connection::open(
      new_thread(), {listener.address().text(), "the peer", {"keeper", "secret"}}, ample());
  BufferPool pool = connection->payload_memory().pool;
};

TEST_F(LocalLink, APayloadIsNotCopied) {
  const Buffer payload = filled(pool, 1 << 20, 1);
  ask("keep", payload);
  std::memset(payload.data(), 2, payload.size());
  EXPECT_TRUE(holds_only(kept.front(), 2));
}

TEST_F(LocalLink, MemoryIsUsedAgainOnlyOnceThePeerHasLetGo) {
  ask("keep", filled(pool, 1 << 20, 1));
  std::set<const std::byte*> used;
  for (int round = 0; round < 50; ++round) {
    const Buffer payload = filled(pool, 1 << 20, 2);
    used.insert(payload.data());
    ask("", payload);
  }
  EXPECT_LE(used.size(), 4U);
  EXPECT_TRUE(holds_only(kept.front(), 1));
}

TEST_F(LocalLink, WhatThePeerHoldsOutlastsTheConnectionAndItsPool) {
  ask("keep", filled(pool, 1 << 20, 1));
  connection.reset();
  for (int round = 0; round < 3; ++round) filled(pool, 1 << 20, 2);
  pool = BufferPool();
  EXPECT_TRUE(holds_only(kept.front(), 1));
}

TEST_F(LocalLink, ThePeerUnmapsWhatHasBeenFreed) {
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find("hotrow-link") == std::string::npos ? 0 : 1;
    return count;
  };
  const int before = mappings();
  ask("", filled(pool, 32 << 20, 1));
  EXPECT_EQ(mappings(), before + 2);
  for (const Deadline deadline = ample(); mappings() != before && !deadline.passed();)
    std::this_thread::sleep_for(Duration(50));
  EXPECT_EQ(mappings(), before);
}

TEST(LocalChannel, DeliversAPeersLastMessageAfterASendHasFailed) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), 0);
  const auto memory = SharedMemory::make();
  std::promise<std::string> heard;
  std::string heads;
  transport::ProgressThread progress({});
  std::optional<transport::LocalChannel> own;
  progress.run([&] {
    transport::LocalChannel(progress, {transport::Socket(ends[0]), memory}, {}).send(1, {{"last"}});
    own.emplace(progress, transport::LocalEnd{transport::Socket(ends[1]), memory},
                transport::Channel::Callbacks{[&](std::uint64_t, const transport::Reply& reply) {
                                                heads += reply.message.head;
                                              },
                                              [&](const std::string&) { heard.set_value(heads); }});
    own->send(2, {{"too late"}});
  });
  EXPECT_EQ(heard.get_future().get(), "last");
  progress.run([&] { own.reset(); });
}

TEST(Invitation, AListenerReadsNothingFromWhoeverHoldsTheNameUntilItsPeerConfirms) {
  using transport::Socket;
  const Socket listening = Socket::listen_on(transport::Address("127.0.0.1:0"));
  const Socket connector = Socket::connect_to(listening.own_address(), "the peer", ample(), {});
  const transport::Invitation invitation(connector);
  std::atomic<bool> has_heard = false;
  transport::ProgressThread progress({.shares_memory = true});
  std::shared_ptr<transport::Link> link;
  progress.run([&] {
    link = std::make_shared<transport::Link>(
        progress, listening.accept().value(),  // NOLINT(*-optional-access): it throws
        true,
        transport::Channel::Callbacks{[&](const auto&...) { has_heard = true; },
                                      [](const auto&) {}});
    EXPECT_FALSE(link->answer_shared_memory("S" + invitation.text()));
    transport::LocalChannel(progress, invitation.admit(), {}).send(1, {{"a request"}});
  });
  for (int turn = 0; turn < 3; ++turn) progress.run([] {});
  EXPECT_FALSE(has_heard);
  progress.run([&] {
    EXPECT_TRUE(link->answer_shared_memory("S"));
    link->switch_to_shared_memory();
  });
  for (const Deadline deadline = ample(); !has_heard && !deadline.passed();) progress.run([] {});
  EXPECT_TRUE(has_heard);
  progress.run([&] { std::exchange(link, nullptr)->close("the test is over"); });
}

TEST(SharedMemory, RefusesARangeOutsideThePeersHalf) {
  const auto ours = SharedMemory::make();
  const auto theirs = SharedMemory::open(transport::PrivateDescriptor(dup(ours->descriptor())));
  const Buffer payload = theirs->allocate(100);
  std::memset(payload.data(), 7, payload.size());
  const SharedRange good = theirs->find(payload).value_or(SharedRange{});
  EXPECT_TRUE(holds_only(ours->map(good), 7));

  constexpr std::uint64_t kHuge = ~std::uint64_t{0} << 16;
  const auto [start, size, offset, bytes] = good;
  for (const SharedRange& bad : std::vector<SharedRange>{{0, size, 0, 1},
                                                         {2 * start, size, 0, 1},
                                                         {2 * start - size, 2 * size, 0, 1},
                                                         {start + 1, size, 0, 1},
                                                         {start, kHuge, 0, 1},
                                                         {start, size, 8, 1},
                                                         {start, size, size, 1},
                                                         {start, size, 16, size},
                                                         {start, size, kHuge, size}}) {
    EXPECT_THAT([&] { ours->map(bad); }, fails_with<InvalidArgument>("outside the peer's"));
  }
  EXPECT_NE(ftruncate(theirs->descriptor(), 0), 0);
  EXPECT_THAT([] { SharedMemory::open(transport::PrivateDescriptor(memfd_create("unsealed", 0))); },
              fails_with<Unavailable>("not as agreed"));
}

TEST(Invitation, AdmitsOnlyThePeerWithTheSecret) {
  using transport::Socket;
  const Socket listening = Socket::listen_on(transport::Address("127.0.0.1:0"));
  const Socket connector = Socket::connect_to(listening.own_address(), "the peer", ample(), {});
  const Socket accepted = listening.accept().value();  // NOLINT(*-optional-access): it throws
  const transport::Invitation invitation(connector);
  std::string forged = invitation.text();
  forged[40] ^= 1;
  const transport::LocalEnd stranger = accept_invitation(forged, accepted);
  EXPECT_THAT([&] { invitation.admit(); }, fails_with<Unavailable>("did not come"));

  const transport::LocalEnd another = accept_invitation(forged, accepted);
  const transport::LocalEnd peer = accept_invitation(invitation.text(), accepted);
  const Buffer payload = peer.memory->allocate(1);
  std::memset(payload.data(), 7, 1);
  const SharedRange range = peer.memory->find(payload).value_or(SharedRange{});
  EXPECT_TRUE(holds_only(invitation.admit().memory->map(range), 7));
  // Behind a proxy, the listener sees another address than the connector's.
  EXPECT_THAT([&] { accept_invitation(invitation.text(), connector); },
              fails_with<Unavailable>("does not come straight"));
}

TEST(LocalPeers, ThatAreStoppedAndKilledInTheMiddleOfWritesHoldUpNobody) {
  Program server({"serve", "--listen", "127.0.0.1:0", "--device", "cpu", "--threads", "1"});
  const std::string address = server.served_address();
  Client healthy({.servers = {address}, .device = "cpu", .updates = Updates::kAsync});
  EXPECT_EQ(healthy.transport(), "shm");
  Table table =
      healthy.table("counts", {.dim = 64, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}});
  const std::vector<Key> keys = key_range(0, 2000);
  const std::vector<float> gradients(keys.size() * 64, -1);
  Random random(3);
  constexpr int kRounds = 8;
  for (int round = 0; round < kRounds; ++round) {
    ChildProcess victim({{HOTROW_ENDLESS_PUSHER, address, "cpu", "2000"}});
    ASSERT_TRUE(victim.await_line(ample()));
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(5000)));
    for (const int signal : {SIGSTOP, SIGKILL}) {
      victim.send_signal(signal);
      healthy.push({{table, keys, gradients}});
    }
  }
  // Every push adds one to all of a table's values, so one that was torn would show.
  const std::vector<float> others =
      healthy.table("endless", {.dim = 64, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}})
          .pull(keys);
  EXPECT_GE(others.front(), kRounds);
  EXPECT_THAT(others, testing::Each(others.front()));
  EXPECT_THAT(table.pull(keys), testing::Each(2 * kRounds));
}

}  // namespace
}  // namespace hotrow::test
