#pragma once

#include <string>

#include "transport/address.h"

// This machine's network interfaces.
namespace hotrow::transport {

// The address that this machine has on the way to `peer`. Sends nothing. Throws Unavailable if
// there is no route.
std::string own_host_towards(const Address& peer);

// Keeps UCX and NCCL to one interface and its RDMA card, unless their own variables say otherwise,
// and returns its address. Call it before other threads start. Throws InvalidArgument.
std::string use_interface(const std::string& name);

// Logs, once for each, what carries the messages to another machine, and warns if that is TCP on a
// machine with an RDMA card.
void announce_lanes(const std::string& transport);

}  // namespace hotrow::transport
