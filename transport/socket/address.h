// An address is written "host:port", and an IPv6 host in it has brackets: "[::1]:7000".

#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace hotrow::transport {

// Returns the host of an address, as it is written there.
inline std::string host_in(const std::string& address) {
  return address.substr(0, address.rfind(':'));
}
// Whether a host is an IPv4 or IPv6 address, which needs no looking up.
bool is_numeric(const std::string& host);
// Returns "host:port", with brackets around `host` if it needs them.
std::string address_of(const std::string& host, int port);

// A resolved address that remembers the host as it was written. A name that has both kinds of
// address resolves to its IPv4 one.
class Address {
 public:
  // Throws InvalidArgument.
  explicit Address(const std::string& text);
  explicit Address(const sockaddr& resolved);
  // Throws Unavailable for a name that is unknown, since it may yet appear, as a pod's does.
  static Address look_up(const std::string& text);
  // Throws unless it is HOST:PORT, and looks nothing up. Returns the port.
  static std::uint16_t check_form(const std::string& text);

  std::string text() const { return address_of(host_, port()); }
  const std::string& host() const { return host_; }
  // Returns the host as a number, such as "127.0.0.1" or "::1".
  std::string numeric_host() const;
  std::uint16_t port() const { return ntohs(is_ipv6() ? ipv6_.sin6_port : ipv4_.sin_port); }
  Address with_port(std::uint16_t port) const;

  bool is_ipv6() const { return ipv6_.sin6_family == AF_INET6; }
  bool is_loopback() const;
  // Whether it stands for all of this machine's addresses, as 0.0.0.0 does.
  bool is_wildcard() const;

  const sockaddr* socket_address() const;
  socklen_t length() const { return is_ipv6() ? sizeof ipv6_ : sizeof ipv4_; }

 private:
  std::string host_;
  // Only one of these is set.
  sockaddr_in ipv4_{};
  sockaddr_in6 ipv6_{};
};

}  // namespace hotrow::transport
