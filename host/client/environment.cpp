#include "host/client/environment.h"

#include <sstream>

#include "host/core/environment.h"
#include "host/core/parse.h"
#include "host/core/require.h"

namespace hotrow {
namespace {

int number_from(const char* variable) {
  const std::optional<int> number = parse_number<int>(environment(variable));
  if (!number) {
    throw InvalidArgument(fmt::format("a launched worker's ${} must be a number, not '{}'",
                                      variable, environment(variable)));
  }
  return *number;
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
  if (!options.servers.empty()) return options;
  options.servers = servers_from_environment();
  if (options.servers.empty() || options.world_size != 1 || environment("WORLD_SIZE").empty())
    return options;
  options.world_size = number_from("WORLD_SIZE");
  if (options.world_size > 1) options.rank = number_from("RANK");
  return options;
}

}  // namespace hotrow
