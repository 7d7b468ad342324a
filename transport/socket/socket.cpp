#include "transport/socket/socket.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <system_error>

#include "host/base/require.h"
#include "transport/request.h"

namespace hotrow::transport {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
// The kernel gives up on a machine that has answered nothing for 30 seconds.
constexpr int kKeepaliveIdleSeconds = 10;
constexpr int kKeepaliveIntervalSeconds = 2;
constexpr int kKeepaliveProbes = 10;

void set_option(int socket, int level, int name, int value) {
  if (setsockopt(socket, level, name, &value, sizeof value) != 0)
    throw InternalError("cannot set a socket's option: " + system_error_text());
}

int new_socket(const Address& address, int type) {
  return socket(address.socket_address()->sa_family, type | kSocketFlags, 0);
}

// Returns 0 once the connection is made, and otherwise the error's number.
int await_connection(int socket, const std::string& name, const Deadline& deadline,
                     const std::stop_token& cancel) {
  for (pollfd source{socket, POLLOUT, 0}; source.revents == 0;) {
    if (cancel.stop_requested()) throw cancelled_wait(name);
    check_interruption();
    if (deadline.passed()) throw no_answer(name, deadline);
    poll(&source, 1, poll_timeout(next_wake_time(deadline, cancel)));
  }
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

}  // namespace

int poll_timeout(Clock::time_point end) {
  const Duration::rep left = std::chrono::ceil<Duration>(end - Clock::now()).count();
  return static_cast<int>(std::clamp<Duration::rep>(left, 0, std::numeric_limits<int>::max()));
}

// This opens nothing, since a trial would keep descriptors from other threads. The kernel hands out
// the lowest numbers first, so the search starts from the highest.
void require_spare_descriptors(int count) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  int number = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
  while (count > 0 && number > 0) count -= fcntl(--number, F_GETFD) == -1 ? 1 : 0;
  if (count > 0) {
    throw Unavailable(fmt::format("the process is near its limit of {} open files; raise ulimit -n",
                                  limit.rlim_cur));
  }
}

Socket Socket::listen_on(const Address& address) {
  Socket made(new_socket(address, SOCK_STREAM));
  // A server that restarts takes its port again at once.
  if (made.descriptor_.is_open()) set_option(made.descriptor(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (!made.descriptor_.is_open() ||
      bind(made.descriptor(), address.socket_address(), address.length()) != 0 ||
      listen(made.descriptor(), SOMAXCONN) != 0) {
    const std::string cause = errno == EADDRINUSE ? "the port is in use" : system_error_text();
    throw InvalidArgument(fmt::format("cannot listen on {}: {}", address.text(), cause));
  }
  return made;
}

Socket Socket::connect_to(const Address& address, const std::string& name, const Deadline& deadline,
                          const std::stop_token& cancel) {
  Socket made(new_socket(address, SOCK_STREAM));
  const bool has_begun =
      made.descriptor_.is_open() &&
      (connect(made.descriptor(), address.socket_address(), address.length()) == 0 ||
       errno == EINPROGRESS);
  int error = has_begun ? await_connection(made.descriptor(), name, deadline, cancel) : errno;
  // Where nobody listens, the kernel may give the socket that very port and connect it to itself.
  if (error == 0 && made.own_address().text() == Address(*address.socket_address()).text())
    error = ECONNREFUSED;
  if (error != 0) {
    throw ConnectionLost(
        fmt::format("cannot reach {}: {}", name, std::generic_category().message(error)));
  }
  made.prepare_for_messages();
  return made;
}

Address Socket::own_address_towards(const Address& peer) {
  const Socket probe(new_socket(peer, SOCK_DGRAM));
  if (!probe.descriptor_.is_open() ||
      connect(probe.descriptor(), peer.socket_address(), peer.length()) != 0) {
    const std::string cause = system_error_text();
    throw Unavailable(fmt::format("cannot reach {}: {}", peer.text(), cause));
  }
  return probe.own_address();
}

std::optional<Socket> Socket::accept() const {
  const int accepted = accept4(descriptor(), nullptr, nullptr, kSocketFlags);
  if (accepted >= 0) {
    Socket made(accepted);
    made.prepare_for_messages();
    return made;
  }
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
    throw Unavailable(system_error_text());
  // Any other error was that of a connection which broke while it waited.
  return std::nullopt;
}

Address Socket::own_address() const {
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  if (getsockname(descriptor(), own, &length) != 0)
    throw InternalError("cannot learn a socket's address: " + system_error_text());
  return Address(*own);
}

std::optional<Address> Socket::peer_address() const {
  sockaddr_storage storage{};
  auto* peer = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  if (getpeername(descriptor(), peer, &length) != 0) return std::nullopt;
  return Address(*peer);
}

void Socket::prepare_for_messages() const {
  set_option(descriptor(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor(), IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  set_option(descriptor(), IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  set_option(descriptor(), IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
}

}  // namespace hotrow::transport
