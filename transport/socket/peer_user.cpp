#include "transport/socket/peer_user.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "transport/request.h"

namespace hotrow::transport {
namespace {

using HostWords = std::array<std::uint32_t, 4>;

// Returns the host in network byte order. An IPv4 host takes only the first word.
HostWords host_words(const Address& address) {
  HostWords words{};
  if (address.is_ipv6()) {
    const auto* const ipv6 = reinterpret_cast<const sockaddr_in6*>(address.socket_address());
    std::memcpy(words.data(), &ipv6->sin6_addr, sizeof words);
  } else {
    words[0] = reinterpret_cast<const sockaddr_in*>(address.socket_address())->sin_addr.s_addr;
  }
  return words;
}

std::string as_in_proc(const Address& address) {
  const HostWords words = host_words(address);
  std::string text;
  for (std::size_t i = 0; i < (address.is_ipv6() ? words.size() : 1); ++i)
    text += fmt::format("{:08X}", words[i]);
  return fmt::format("{}:{:04X}", text, address.port());
}

// A lack of descriptors is temporary, so it must not be taken to mean that there is no such peer.
void throw_if_out_of_descriptors() {
  if (errno == EMFILE || errno == ENFILE)
    throw ConnectionLost("cannot learn who the peer is: " + system_error_text());
}

std::optional<SocketRecord> find_peer(const Address& own, const Address& peer) {
  if (const auto record = ask_netlink_for_socket(peer, own)) return record;
  // Where netlink works at all, it knows this end.
  if (ask_netlink_for_socket(own, peer)) return std::nullopt;
  return search_proc_for_socket(peer, own);
}

// A user namespace shows all the users that it does not map as one.
bool stands_for_many_users(uid_t user) {
  uid_t unmapped = 65534;
  if (std::ifstream setting("/proc/sys/kernel/overflowuid"); setting) setting >> unmapped;
  if (user != unmapped) return false;
  std::ifstream map("/proc/self/uid_map");
  // A kernel without user namespaces has no such file.
  if (!map) return errno != ENOENT;
  uid_t inside = 0;
  uid_t outside = 0;
  uid_t count = 0;
  map >> inside >> outside >> count;
  return count != ~uid_t{0};
}

void require_held_by_own_user(const std::optional<SocketRecord>& peer, const std::string& own_name,
                              const std::string& peer_name) {
  std::string problem;
  if (!peer) {
    problem = "is not a process that it can find on this machine";
  } else if (peer->user != geteuid()) {
    problem = fmt::format("belongs to uid {}", peer->user);
  } else if (stands_for_many_users(peer->user)) {
    problem = "cannot be told from other users in this user namespace";
  } else {
    return;
  }
  throw InvalidArgument(
      fmt::format("{} has no token, so it trusts only its own user, uid {}, and {} {}; give both "
                  "the same HOTROW_TOKEN",
                  own_name, geteuid(), peer_name, problem));
}

}  // namespace

std::optional<SocketRecord> ask_netlink_for_socket(const Address& local, const Address& remote) {
  const FileDescriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel.is_open()) {
    throw_if_out_of_descriptors();
    return std::nullopt;
  }
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header.nlmsg_len = sizeof question;
  question.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  question.header.nlmsg_flags = NLM_F_REQUEST;
  question.body.sdiag_family = local.is_ipv6() ? AF_INET6 : AF_INET;
  question.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& wanted = question.body.id;
  wanted.idiag_sport = htons(local.port());
  wanted.idiag_dport = htons(remote.port());
  std::memcpy(wanted.idiag_src, host_words(local).data(), sizeof wanted.idiag_src);
  std::memcpy(wanted.idiag_dst, host_words(remote).data(), sizeof wanted.idiag_dst);
  wanted.idiag_cookie[0] = wanted.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  // The kernel has answered by the time that send returns. The attributes that follow are cut off.
  const bool is_found = send(kernel.get(), &question, sizeof question, 0) == sizeof question &&
                        recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                        answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  // Where there is no such connection, the kernel gives the socket that listens on that port.
  if (!is_found || answer.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return SocketRecord{answer.body.idiag_uid, answer.body.idiag_inode != 0};
}

std::optional<SocketRecord> search_proc_for_socket(const Address& local, const Address& remote) {
  std::ifstream table(local.is_ipv6() ? "/proc/net/tcp6" : "/proc/net/tcp");
  if (!table) throw_if_out_of_descriptors();
  const std::string ends = fmt::format(" {} {} ", as_in_proc(local), as_in_proc(remote));
  for (std::string line; std::getline(table, line);) {
    const std::size_t at = line.find(ends);
    if (at == std::string::npos) continue;
    // The columns are the state, the queues, the timer, the retries, the user, a timeout and the
    // inode.
    std::istringstream columns(line.substr(at + ends.size()));
    std::string other;
    uid_t user = 0;
    std::uint64_t inode = 0;
    if (columns >> other >> other >> other >> other >> user >> other >> inode)
      return SocketRecord{user, inode != 0};
  }
  return std::nullopt;
}

void require_own_user(const Socket& socket, const std::string& own_name,
                      const std::string& peer_name) {
  const std::optional<Address> address = socket.peer_address();
  const std::optional<SocketRecord> peer =
      address ? find_peer(socket.own_address(), *address) : std::nullopt;
  if (peer ? !peer->is_held : !socket.peer_address()) throw ConnectionLost(peer_name + " hung up");
  require_held_by_own_user(peer, own_name, peer_name);
}

void require_own_user(const Address& own, const Address& peer, const std::string& own_name,
                      const std::string& peer_name) {
  const std::optional<SocketRecord> record = find_peer(own, peer);
  require_held_by_own_user(record && record->is_held ? record : std::nullopt, own_name, peer_name);
}

}  // namespace hotrow::transport
