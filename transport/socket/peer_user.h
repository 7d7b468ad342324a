// With no token, each end of a connection asks the kernel which user owns the other end.

#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "transport/socket/address.h"
#include "transport/socket/socket.h"

namespace hotrow::transport {

// The kernel's record of one end of a TCP connection.
struct SocketRecord {
  uid_t user = 0;
  // False before the socket is accepted and after it is closed, when `user` means nothing.
  bool is_held = false;
};

// These find the end at `local` of a connection to `remote`, if this network namespace has it. The
// first asks netlink, which some kernels and sandboxes lack, and the second reads all of
// /proc/net/tcp. Both throw ConnectionLost if the process is out of descriptors.
std::optional<SocketRecord> ask_netlink_for_socket(const Address& local, const Address& remote);
std::optional<SocketRecord> search_proc_for_socket(const Address& local, const Address& remote);

// Throws InvalidArgument, which calls the ends by these names, unless the peer is a process of this
// one's user on this machine. Throws ConnectionLost if it has gone. The peer must have sent
// something, which shows that it has accepted the connection.
void require_own_user(const Socket& socket, const std::string& own_name,
                      const std::string& peer_name);
// Does the same for the connection between two addresses, and throws InvalidArgument if it is gone.
void require_own_user(const Address& own, const Address& peer, const std::string& own_name,
                      const std::string& peer_name);

}  // namespace hotrow::transport
