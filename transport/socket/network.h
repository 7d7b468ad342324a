// These functions choose among this machine's network interfaces. An IPv6 host comes in brackets.

#pragma once

#include <string>

#include "transport/socket/address.h"

namespace hotrow::transport {

// Returns this machine's host on the route to `peer`, sending nothing. Throws Unavailable if there
// is no route.
std::string own_host_towards(const Address& peer);

// Returns the name of the interface that has this address. Throws Unavailable if none has.
std::string interface_with(const Address& own);

// Keeps NCCL's sockets to one interface, unless NCCL_SOCKET_IFNAME says otherwise. Call it before
// other threads start.
void restrict_nccl_to(const std::string& interface);

// Keeps NCCL to that interface, and returns the host to listen on there. Throws InvalidArgument.
std::string use_interface(const std::string& name);

}  // namespace hotrow::transport
