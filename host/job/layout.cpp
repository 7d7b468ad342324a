#include "host/job/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "host/base/require.h"
#include "host/device/open_device.h"
#include "transport/socket/address.h"

namespace hotrow::job {

int Layout::threads_each() const {
  if (threads != 0) return threads;
  return std::max(1, static_cast<int>(resolve_threads(0)) / (workers + servers));
}

unsigned Layout::dense_threads(bool shares_machine) const {
  if (threads != 0) return static_cast<unsigned>(threads);
  return std::max(1U, count_cores() / (shares_machine ? workers + servers : 1));
}

ClientOptions Layout::worker(int rank) const {
  require(updates == Updates::kQuorum || (!grads_to_wait && version_tolerance == 0),
          "--grads-to-wait and --version-tolerance need --updates quorum");
  require(updates == Updates::kAsync || !staleness_modulation,
          "--staleness-modulation needs --updates async");
  return {.device = resolve_device(device, rank),
          .threads = threads_each(),
          .memory = memory,
          .host_memory = host_memory,
          .rank = rank,
          .world_size = workers,
          .updates = updates,
          .grads_to_wait = grads_to_wait.value_or(updates == Updates::kQuorum ? workers : 1),
          .version_tolerance = version_tolerance,
          .staleness_modulation = staleness_modulation,
          .payload = payload,
          .timeout = timeout,
          // These workers do everything together, so one that is late is stuck.
          .busy_timeout = timeout};
}

ServerOptions Layout::shard(int index) const {
  return {.shard = index,
          .shard_count = servers == 0 ? workers : servers,
          .device = resolve_device(device, servers == 0 ? index : workers + index),
          .threads = threads_each(),
          .memory = memory,
          .host_memory = host_memory,
          .data_dir = data_dir};
}

std::vector<ServerOptions> Layout::all_servers(const std::string& token) const {
  std::vector<ServerOptions> all;
  for (int index = 0; index < servers; ++index) all.emplace_back(shard(index)).token = token;
  return all;
}

std::string shifted_port(const std::string& address, int offset) {
  if (address.empty()) return "";
  const int port = transport::Address::check_form(address);
  return fmt::format("{}:{}", transport::host_in(address), port == 0 ? 0 : port + offset);
}

void ignore_cluster_environment() {
  unsetenv("HOTROW_SERVERS");
  unsetenv("WORLD_SIZE");
}

}  // namespace hotrow::job
