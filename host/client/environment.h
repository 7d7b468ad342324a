#pragma once

#include "hotrow/client.h"

namespace hotrow {

// From $HOTROW_SERVERS.
std::vector<std::string> servers_from_environment();

// Options that name no servers take those, and unless they have a world size of their own, $RANK
// and $WORLD_SIZE with them.
ClientOptions with_environment(ClientOptions options);

}  // namespace hotrow
