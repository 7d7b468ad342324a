#pragma once

#include <string>

#include "transport/socket/address.h"

// This machine's network interfaces. A host is returned as an address would have it, with brackets
// if it is IPv6.
namespace hotrow::transport {

// The host that this machine is on the way to `peer`. Sends nothing. Throws Unavailable if there is
// no route.
std::string own_host_towards(const Address& peer);

// The name of the interface that has one of this machine's addresses. Throws Unavailable.
std::string interface_with(const Address& own);

// Keeps NCCL's sockets to one interface, unless NCCL_SOCKET_IFNAME says otherwise. Call it before
// other threads start.
void keep_nccl_to(const std::string& interface);

// Does that, and returns the host to listen on there. Throws InvalidArgument.
std::string use_interface(const std::string& name);

}  // namespace hotrow::transport
