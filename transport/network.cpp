#include "transport/network.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "host/core/errors.h"
#include "host/core/file_descriptor.h"
#include "host/core/log.h"
#include "host/core/require.h"

namespace hotrow::transport {
namespace {

std::map<std::string, std::string> hosts_by_interface() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw InternalError("cannot list the network interfaces: " + system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::map<std::string, std::string> hosts;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET)
      hosts.emplace(each->ifa_name, numeric_host_of(*each->ifa_addr));
  }
  return hosts;
}

// None if there is no such folder.
std::vector<std::string> entries_of(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    names.push_back(entry.path().filename());
  return names;
}

// Under UCX's names: "ib0,mlx5_0:1", say.
std::string ucx_devices_of(const std::string& interface) {
  const std::filesystem::path facts = std::filesystem::path("/sys/class/net") / interface;
  int port = 0;
  std::ifstream(facts / "dev_port") >> port;
  std::string devices = interface;
  for (const std::string& card : entries_of(facts / "device/infiniband"))
    devices += fmt::format(",{}:{}", card, port + 1);
  return devices;
}

bool has_rdma_lane(const std::string& transport) {
  return transport.find("_verbs/") != std::string::npos ||
         transport.find("_mlx5/") != std::string::npos ||
         transport.find("srd/") != std::string::npos;
}

}  // namespace

std::string own_host_towards(const Address& peer) {
  const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr own{};
  socklen_t length = sizeof own;
  if (connect(probe.get(), peer.socket_address(), Address::kLength) != 0 ||
      getsockname(probe.get(), &own, &length) != 0) {
    throw Unavailable(fmt::format("cannot reach {}: {}", peer.text(), system_error_text()));
  }
  return numeric_host_of(own);
}

std::string use_interface(const std::string& name) {
  const std::map<std::string, std::string> hosts = hosts_by_interface();
  require(hosts.contains(name), "there is no interface '{}' with an IPv4 address, only {}", name,
          hosts);
  setenv("UCX_NET_DEVICES", ucx_devices_of(name).c_str(), 0);
  setenv("NCCL_SOCKET_IFNAME", ("=" + name).c_str(), 0);  // Without the sign it is a prefix.
  return hosts.at(name);
}

void announce_lanes(const std::string& transport) {
  static std::mutex mutex;
  static std::set<std::string> announced;
  const std::lock_guard lock(mutex);
  if (!transport.starts_with("ucx:") || !announced.insert(transport).second) return;
  const std::vector<std::string> cards = entries_of("/sys/class/infiniband");
  if (cards.empty() || has_rdma_lane(transport))
    return log_info("reaching servers over " + transport);
  log_warning(fmt::format("reaching servers over {}, without this machine's RDMA ({})", transport,
                          fmt::join(cards, ", ")));
}

}  // namespace hotrow::transport
