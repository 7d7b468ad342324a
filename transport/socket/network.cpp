#include "transport/socket/network.h"

#include <fmt/ranges.h>
#include <ifaddrs.h>

#include <map>
#include <memory>
#include <vector>

#include "host/base/errors.h"
#include "host/base/require.h"
#include "transport/socket/socket.h"

namespace hotrow::transport {
namespace {

struct InterfaceAddress {
  // "eth0", or "eth0:1" for a further address that has been given a label.
  std::string label;
  Address address;
};

// Returns every interface's addresses, with the IPv4 ones first.
std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw InternalError("cannot list the network interfaces: " + system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr != nullptr && std::cmp_equal(each->ifa_addr->sa_family, family))
        found.push_back({each->ifa_name, Address(*each->ifa_addr)});
    }
  }
  return found;
}

}  // namespace

std::string own_host_towards(const Address& peer) {
  return Socket::own_address_towards(peer).host();
}

std::string interface_with(const Address& own) {
  for (const auto& [label, address] : interface_addresses()) {
    if (address.numeric_host() == own.numeric_host() ||
        (address.is_loopback() && own.is_loopback()))
      return label.substr(0, label.find(':'));
  }
  throw Unavailable("no interface has the address " + own.host());
}

void restrict_nccl_to(const std::string& interface) {
  // Without the '=', NCCL takes the name as a prefix.
  setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), 0);
}

std::string use_interface(const std::string& name) {
  std::map<std::string, std::string> hosts;
  for (const auto& [label, address] : interface_addresses()) {
    // A link-local address names this machine's interface, so it means nothing to another machine.
    if (address.host().find('%') == std::string::npos) hosts.emplace(label, address.host());
  }
  require(hosts.contains(name), "there is no interface '{}' with an address, only {}", name, hosts);
  restrict_nccl_to(name);
  return hosts.at(name);
}

}  // namespace hotrow::transport
