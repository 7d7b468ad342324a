#include "host/client/environment.h"

#include <sstream>

#include "host/base/environment.h"

namespace hotrow {

std::vector<std::string> servers_from_environment() {
  std::vector<std::string> servers;
  std::istringstream list(environment("HOTROW_SERVERS"));
  for (std::string address; std::getline(list >> std::ws, address, ',');) {
    servers.push_back(address.substr(0, address.find_last_not_of(' ') + 1));
  }
  return servers;
}

ClientOptions with_environment(ClientOptions options) {
  if (!options.servers.empty()) return options;
  options.servers = servers_from_environment();
  if (options.servers.empty() || options.world_size != 1 || environment("WORLD_SIZE").empty())
    return options;
  options.world_size = count_in("WORLD_SIZE");
  if (options.world_size > 1) options.rank = count_in("RANK");
  return options;
}

}  // namespace hotrow
