#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace hotrow::transport {

// A resolved socket address that remembers the host as it was written.
class Address {
 public:
  // "host:port" or "[IPv6]:port". Throws InvalidArgument.
  explicit Address(const std::string& text);

  std::string text() const;
  bool is_loopback() const;
  std::uint16_t port() const { return port_; }
  // The same host, on the port of `other`.
  Address with_port_of(const sockaddr_storage& other) const;

  const sockaddr* socket_address() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }

 private:
  std::string host_;
  std::uint16_t port_ = 0;
  sockaddr_storage storage_{};
  socklen_t length_ = 0;
};

}  // namespace hotrow::transport
