#include "transport/socket/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <memory>

#include "host/base/require.h"
#include "host/base/text.h"

namespace hotrow::transport {
namespace {

bool has_brackets(const std::string& host) { return host.starts_with('[') && host.ends_with(']'); }

std::string bracketed(const std::string& host) {
  return host.find(':') == std::string::npos || has_brackets(host) ? host : "[" + host + "]";
}

Address resolve(const std::string& text) {
  const std::uint16_t port = Address::check_form(text);
  std::string host = host_in(text);
  if (has_brackets(host)) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int status = getaddrinfo(host.c_str(), nullptr, &hints, &first);
  require(status == 0, "cannot resolve '{}': {}", text, gai_strerror(status));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  const addrinfo* ipv4 = first;
  while (ipv4 != nullptr && ipv4->ai_family != AF_INET) ipv4 = ipv4->ai_next;
  return Address(*(ipv4 == nullptr ? first : ipv4)->ai_addr).with_port(port);
}

}  // namespace

bool is_numeric(const std::string& host) {
  in_addr ipv4{};
  return host.find(':') != std::string::npos || inet_aton(host.c_str(), &ipv4) != 0;
}

std::string address_of(const std::string& host, int port) {
  return fmt::format("{}:{}", bracketed(host), port);
}

std::uint16_t Address::check_form(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon == std::string::npos || colon == 0 || !port) {
    throw InvalidArgument("an address is HOST:PORT, with a port up to 65535, not '" + text + "'");
  }
  require(bracketed(host_in(text)) == host_in(text),
          "an address is HOST:PORT, and an IPv6 host goes in brackets, as in [::1]:7000, not '{}'",
          text);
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

Address::Address(const std::string& text) : Address(resolve(text)) {
  host_ = host_in(text);
  // Debian maps a machine's own name to 127.0.1.1. This lets that name and localhost meet.
  if (!is_ipv6() && is_loopback()) ipv4_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
}

Address::Address(const sockaddr& resolved) {
  if (resolved.sa_family == AF_INET) {
    std::memcpy(&ipv4_, &resolved, sizeof ipv4_);
  } else {
    ipv6_ = reinterpret_cast<const sockaddr_in6&>(resolved);
  }
  // That is how an IPv6 socket shows an IPv4 connection.
  if (IN6_IS_ADDR_V4MAPPED(&ipv6_.sin6_addr)) {
    ipv4_ = {AF_INET, ipv6_.sin6_port, {ipv6_.sin6_addr.s6_addr32[3]}, {}};
    ipv6_ = {};
  }
  host_ = bracketed(numeric_host());
}

std::string Address::numeric_host() const {
  std::array<char, NI_MAXHOST> text{};
  const int status =
      getnameinfo(socket_address(), length(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  if (status != 0)
    throw InternalError(std::string("cannot print an address: ") + gai_strerror(status));
  return text.data();
}

Address Address::with_port(std::uint16_t port) const {
  Address changed = *this;
  (is_ipv6() ? changed.ipv6_.sin6_port : changed.ipv4_.sin_port) = htons(port);
  return changed;
}

bool Address::is_loopback() const {
  return is_ipv6() ? IN6_IS_ADDR_LOOPBACK(&ipv6_.sin6_addr)
                   : ntohl(ipv4_.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool Address::is_wildcard() const {
  return is_ipv6() ? IN6_IS_ADDR_UNSPECIFIED(&ipv6_.sin6_addr)
                   : ipv4_.sin_addr.s_addr == INADDR_ANY;
}

const sockaddr* Address::socket_address() const {
  return is_ipv6() ? reinterpret_cast<const sockaddr*>(&ipv6_)
                   : reinterpret_cast<const sockaddr*>(&ipv4_);
}

}  // namespace hotrow::transport
