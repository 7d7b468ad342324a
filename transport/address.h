#pragma once

#include <netinet/in.h>

#include <string>

namespace hotrow::transport {

// Of "host:port".
inline std::string host_in(const std::string& address) {
  return address.substr(0, address.rfind(':'));
}
// "127.0.0.1", say. The address must be IPv4.
std::string numeric_host_of(const sockaddr& address);

// A resolved IPv4 address that remembers the host as it was written. There is no IPv6, because
// UCX 1.13 corrupts its heap when such a connection meets an interface that has IPv4.
class Address {
 public:
  // "host:port". Throws InvalidArgument.
  explicit Address(const std::string& text);
  // The same, but a name that is unknown may yet appear, as a pod's does, so that is Unavailable.
  static Address look_up(const std::string& text);
  // Throws unless it is HOST:PORT, and looks nothing up. Returns the port.
  static std::uint16_t check_form(const std::string& text);

  std::string text() const;
  std::string numeric_host() const { return numeric_host_of(*socket_address()); }
  std::uint16_t port() const { return ntohs(address_.sin_port); }
  bool is_loopback() const;
  // The same host, on the port of `other`.
  Address with_port_of(const sockaddr_storage& other) const;

  const sockaddr* socket_address() const { return reinterpret_cast<const sockaddr*>(&address_); }
  static constexpr socklen_t kLength = sizeof(sockaddr_in);

 private:
  std::string host_;
  sockaddr_in address_{};
};

}  // namespace hotrow::transport
