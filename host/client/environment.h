// A client's servers, rank and world size may come from environment variables.

#pragma once

#include "hotrow/client.h"

namespace hotrow {

// Returns the addresses in $HOTROW_SERVERS.
std::vector<std::string> servers_from_environment();

// Gives those servers to options that name none, along with $RANK and $WORLD_SIZE unless the
// options have a world size of their own.
ClientOptions with_environment(ClientOptions options);

}  // namespace hotrow
