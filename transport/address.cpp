#include "transport/address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "host/core/parse.h"
#include "hotrow/error.h"

namespace hotrow::transport {

std::uint16_t Address::check_form(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string::npos || colon == 0 || !port) {
    throw InvalidArgument("an address is HOST:PORT, with a port up to 65535, not '" + text + "'");
  }
  if (text.find(':') != colon) {
    throw InvalidArgument("'" + text + "' is an IPv6 address, and hotrow takes only IPv4");
  }
  return *port;
}

Address Address::look_up(const std::string& text) {
  check_form(text);
  try {
    return Address(text);
  } catch (const InvalidArgument& error) {
    throw Unavailable(error.what());
  }
}

Address::Address(const std::string& text) : host_(host_in(text)) {
  const std::uint16_t port = check_form(text);
  addrinfo hints{};
  hints.ai_family = AF_INET;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host_.c_str(), nullptr, &hints, &found);
  if (status != 0) {
    throw InvalidArgument(fmt::format("cannot resolve '{}': {}", text, gai_strerror(status)));
  }
  std::memcpy(&address_, found->ai_addr, sizeof address_);
  freeaddrinfo(found);
  address_.sin_port = htons(port);
  // UCX serves only an interface's own address, and Debian maps a host's name to 127.0.1.1.
  if (is_loopback()) address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
}

std::string Address::text() const { return fmt::format("{}:{}", host_, port()); }

std::string numeric_host_of(const sockaddr& address) {
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &address, sizeof ipv4);
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &ipv4.sin_addr, text.data(), text.size());
}

bool Address::is_loopback() const {
  return ntohl(address_.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

Address Address::with_port_of(const sockaddr_storage& other) const {
  sockaddr_in bound{};
  std::memcpy(&bound, &other, sizeof bound);
  Address changed = *this;
  changed.address_.sin_port = bound.sin_port;
  return changed;
}

}  // namespace hotrow::transport
