#include "transport/local/invitation.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <array>
#include <utility>

#include "host/base/errors.h"
#include "host/base/random.h"
#include "transport/socket/descriptor_message.h"

namespace hotrow::transport {
namespace {

// An invitation is a name and a secret of this many characters each, and then the TCP address.
constexpr std::size_t kWordBytes = 32;
constexpr int kLocalSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kBacklog = 8;
// A connection that shares memory takes two more descriptors and some mappings. Once a process has
// this many descriptors, or half of its limit, new connections make do with TCP.
constexpr rlim_t kMostDescriptorsInUse = 4096;

std::string random_word() {
  return fmt::format("{:016x}{:016x}", unpredictable_bits(), unpredictable_bits());
}

Socket new_local_socket() {
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | kLocalSocketFlags, 0);
  if (descriptor < 0) throw Unavailable("cannot make a Unix socket: " + system_error_text());
  Socket made(descriptor);
  // The kernel hands out the lowest number that is free.
  if (rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      std::cmp_greater(descriptor, std::min(limit.rlim_cur / 2, kMostDescriptorsInUse)))
    throw Unavailable("the process has many files open");
  return made;
}

// `call` is bind or connect.
bool use_name(int (*call)(int, const sockaddr*, socklen_t), const Socket& socket,
              const std::string& invitation) {
  const std::string name = "hotrow-" + invitation.substr(0, kWordBytes);
  sockaddr_un address{AF_UNIX, {}};
  name.copy(&address.sun_path[1], name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  return call(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

}  // namespace

Invitation::Invitation(const Socket& met_on)
    : socket_(new_local_socket()),
      text_(random_word() + random_word() + met_on.own_address().text()) {
  if (!use_name(bind, socket_, text_) || listen(socket_.descriptor(), kBacklog) != 0)
    throw Unavailable("cannot listen on a Unix socket: " + system_error_text());
}

LocalEnd Invitation::admit() const {
  // The peer is waiting already, though perhaps behind strangers.
  for (int guest = 0; guest <= kBacklog; ++guest) {
    Socket socket(accept4(socket_.descriptor(), nullptr, nullptr, kLocalSocketFlags));
    std::array<char, kWordBytes> secret{};
    iovec part{secret.data(), secret.size()};
    int descriptor = -1;
    const ssize_t count = DescriptorMessage({&part, 1}).receive(socket.descriptor(), descriptor);
    PrivateDescriptor file(descriptor);
    if (file.is_open() && count == std::ssize(secret) &&
        CRYPTO_memcmp(secret.data(), &text_[kWordBytes], kWordBytes) == 0)
      return {std::move(socket), SharedMemory::open(std::move(file))};
  }
  throw Unavailable("the peer did not come to the Unix socket");
}

LocalEnd accept_invitation(const std::string& text, const Socket& met_on) {
  const std::optional<Address> peer = met_on.peer_address();
  if (!peer || text.size() < 2 * kWordBytes || text.substr(2 * kWordBytes) != peer->text())
    throw Unavailable("the connection does not come straight from the peer");
  LocalEnd end{new_local_socket(), SharedMemory::make()};
  std::string secret = text.substr(kWordBytes, kWordBytes);
  iovec part{secret.data(), secret.size()};
  if (!use_name(connect, end.socket, text) ||
      DescriptorMessage({&part, 1}).send(end.socket.descriptor(), end.memory->descriptor()) !=
          std::ssize(secret)) {
    throw Unavailable("cannot reach the peer's Unix socket: " + system_error_text());
  }
  return end;
}

}  // namespace hotrow::transport
