// A Socket is a TCP socket that never blocks. No child process keeps it open, not even one that
// only forks, so the peer learns of this process's death at once.

#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "host/base/deadline.h"
#include "transport/private_descriptor.h"
#include "transport/socket/address.h"

namespace hotrow::transport {

// Returns the milliseconds that poll() has to wait so as not to return before `end`.
int poll_timeout(Clock::time_point end);

// Throws Unavailable, which names the limit, unless the process may open this many more files.
void require_spare_descriptors(int count);

class Socket {
 public:
  // Throws InvalidArgument.
  static Socket listen_on(const Address& address);
  // Throws ConnectionLost, Timeout or Cancelled, which call the peer by `name`.
  static Socket connect_to(const Address& address, const std::string& name,
                           const Deadline& deadline, const std::stop_token& cancel);
  // Returns this machine's address on the route to `peer`. Sends nothing. Throws Unavailable.
  static Address own_address_towards(const Address& peer);

  // Takes over a descriptor, which may also be of a Unix socket. That has no addresses.
  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  // Returns nothing if no connection is waiting. Throws Unavailable if descriptors have run out.
  std::optional<Socket> accept() const;

  int descriptor() const { return descriptor_.get(); }
  Address own_address() const;
  // Returns nothing once the connection has been reset.
  std::optional<Address> peer_address() const;

 private:
  void prepare_for_messages() const;

  PrivateDescriptor descriptor_;
};

}  // namespace hotrow::transport
