#pragma once

#include <string>

namespace hotrow::transport {

// What the connections that share a UCX worker have in common.
struct UcxScope {
  // The one network interface that UCX may use for TCP, which is that of the connections' sockets.
  // Given all of them, UCX may pick one that does not lead to the peer.
  std::string interface;
  bool is_ipv6 = false;
  // A connection on loopback gets no RDMA cards, so it opens nothing to other machines.
  bool is_loopback = false;
  // Two UCX workers pair their endpoints in the order in which each made them. That order would
  // differ if they could connect to each other at the same time, so a worker does only one side.
  bool accepts = false;

  bool operator==(const UcxScope&) const = default;
};

}  // namespace hotrow::transport
