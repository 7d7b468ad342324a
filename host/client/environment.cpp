#include "host/client/environment.h"

#include <sstream>

#include "host/base/environment.h"

namespace hotrow {
namespace {

ClientOptions without_job(const ClientOptions& options) {
  return {.servers = options.servers,
          .local_server = options.local_server,
          .device = options.device,
          .threads = options.threads,
          .read_only = true,
          .payload = options.payload,
          .timeout = options.timeout,
          .token = options.token,
          .cancel = options.cancel};
}

}  // namespace

std::vector<std::string> servers_from_environment() {
  std::vector<std::string> servers;
  std::istringstream list(environment("HOTROW_SERVERS"));
  for (std::string address; std::getline(list >> std::ws, address, ',');) {
    servers.push_back(address.substr(0, address.find_last_not_of(' ') + 1));
  }
  return servers;
}

ClientOptions with_environment(ClientOptions options) {
  const bool has_servers = !options.servers.empty();
  if (!has_servers) options.servers = servers_from_environment();
  if (options.read_only) return without_job(options);
  if (has_servers || options.servers.empty() || options.world_size != 1 ||
      environment("WORLD_SIZE").empty()) {
    return options;
  }
  options.world_size = count_in("WORLD_SIZE");
  if (options.world_size > 1) options.rank = count_in("RANK");
  return options;
}

}  // namespace hotrow
