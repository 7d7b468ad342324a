// What the kernel says of a connection's ends. users_test.py has processes of other users.

#include "transport/socket/peer_user.h"

#include <poll.h>

#include <fstream>

#include "tests/support/testing.h"
#include "transport/request.h"

namespace hotrow::test {
namespace {

using transport::Address;
using transport::Socket;

Socket dial_loopback(const Socket& listening) {
  return Socket::connect_to(listening.own_address(), "the peer", Deadline(std::chrono::seconds(30)),
                            {});
}

Socket accept_one(const Socket& listening) {
  pollfd source{listening.descriptor(), POLLIN, 0};
  poll(&source, 1, 30'000);
  return listening.accept().value();  // NOLINT(*-optional-access): it throws
}

TEST(PeerUser, BothSourcesKnowWhoHoldsASocketAndWhenNobodyDoes) {
  std::vector<std::string> hosts = {"127.0.0.1:0"};
  if (std::ifstream("/proc/net/if_inet6").ignore().good()) hosts.emplace_back("[::1]:0");
  for (const auto find : {transport::ask_netlink_for_socket, transport::search_proc_for_socket}) {
    for (const std::string& host : hosts) {
      const Socket listening = Socket::listen_on(Address(host));
      std::optional<Socket> own = dial_loopback(listening);
      const Socket accepted = accept_one(listening);
      const Address client = own->own_address();
      const Address server = listening.own_address();
      // A kernel may lack the first source.
      if (find == transport::ask_netlink_for_socket && !find(server, client)) continue;
      const auto is_ours = testing::Optional(testing::FieldsAre(geteuid(), true));
      EXPECT_THAT(find(client, server), is_ours) << host;
      EXPECT_THAT(find(server, client), is_ours) << host;
      EXPECT_FALSE(find(server, server.with_port(1))) << "that is the listening socket";
      own.reset();
      EXPECT_FALSE(find(client, server).value_or(transport::SocketRecord{}).is_held);
    }
  }
}

// The kernel may show a closed socket as root's.
TEST(PeerUser, APeerThatHasGoneIsNeitherTrustedNorRefusedForGood) {
  const Socket listening = Socket::listen_on(Address("127.0.0.1:0"));
  std::optional<Socket> own = dial_loopback(listening);
  const Socket accepted = accept_one(listening);
  EXPECT_NO_THROW(transport::require_own_user(accepted, "it", "the peer"));
  own.reset();
  EXPECT_THAT([&] { transport::require_own_user(accepted, "it", "the peer"); },
              fails_with<transport::ConnectionLost>("the peer hung up"));
}

}  // namespace
}  // namespace hotrow::test
