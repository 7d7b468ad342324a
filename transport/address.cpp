#include "transport/address.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>

#include <cstring>
#include <memory>

#include "host/core/parse.h"
#include "hotrow/error.h"

namespace hotrow::transport {
namespace {

template <class Family>
Family view_as(const sockaddr_storage& storage) {
  Family address{};
  std::memcpy(&address, &storage, sizeof address);
  return address;
}

}  // namespace

Address::Address(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string::npos || colon == 0 || !port) {
    throw InvalidArgument("an address is HOST:PORT, with a port up to 65535, not '" + text + "'");
  }
  host_ = text.substr(0, colon);
  port_ = *port;

  const bool bracketed = host_.starts_with('[') && host_.ends_with(']');
  const std::string name = bracketed ? host_.substr(1, host_.size() - 2) : host_;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(name.c_str(), std::to_string(port_).c_str(), &hints, &found);
  if (status != 0) {
    throw InvalidArgument(fmt::format("cannot resolve '{}': {}", text, gai_strerror(status)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  // IPv4 first, so that both ends read a name such as "localhost" alike.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  length_ = chosen->ai_addrlen;
  std::memcpy(&storage_, chosen->ai_addr, length_);
}

std::string Address::text() const { return fmt::format("{}:{}", host_, port_); }

bool Address::is_loopback() const {
  if (storage_.ss_family == AF_INET) {
    return ntohl(view_as<sockaddr_in>(storage_).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr address = view_as<sockaddr_in6>(storage_).sin6_addr;
  return std::memcmp(&address, &in6addr_loopback, sizeof address) == 0;
}

Address Address::with_port_of(const sockaddr_storage& other) const {
  const in_port_t port = other.ss_family == AF_INET ? view_as<sockaddr_in>(other).sin_port
                                                    : view_as<sockaddr_in6>(other).sin6_port;
  return Address(fmt::format("{}:{}", host_, ntohs(port)));
}

}  // namespace hotrow::transport
