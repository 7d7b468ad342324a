// Two processes on one machine that have shaken hands go on to meet on a Unix socket:
//
//   connector, over TCP: the name of a socket that it listens on, and a secret
//   listener, over that socket: the secret, and the descriptor of new shared memory
//   connector, over TCP: that it has had those
//
// The name is in the abstract namespace, so nothing is left on any disk. Anybody on the machine may
// connect to it, but only the peer knows the secret. Anybody may also take the name once the
// connector has gone, so the listener must read nothing from that socket before the last message.

#pragma once

#include <memory>
#include <string>

#include "transport/local/shared_memory.h"
#include "transport/socket/socket.h"

namespace hotrow::transport {

struct LocalEnd {
  Socket socket;
  std::shared_ptr<SharedMemory> memory;
};

// Nothing here waits, and every error is Unavailable.
class Invitation {
 public:
  // `met_on` is the connector's end of the TCP connection.
  explicit Invitation(const Socket& met_on);

  const std::string& text() const { return text_; }
  // Call this once the listener has said that it accepts.
  LocalEnd admit() const;

 private:
  Socket socket_;
  std::string text_;
};

// `met_on` is the listener's end. It refuses a peer that is behind a proxy or a tunnel, since
// whoever set that up meant the traffic to pass through it.
LocalEnd accept_invitation(const std::string& text, const Socket& met_on);

}  // namespace hotrow::transport
