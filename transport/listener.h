// A Listener accepts connections, and passes on the requests of peers that complete the handshake.

#pragma once

#include <functional>
#include <memory>

#include "transport/handshake.h"
#include "transport/progress_thread.h"
#include "transport/request.h"
#include "transport/socket/address.h"

namespace hotrow::transport {

struct ListenerLimits {
  // The default fits the largest job, and some clients that only ask for its status.
  std::size_t connections = 66'560;
  // How many peers may have yet to show the token, before the oldest is hung up on. The limit is
  // lowered to a quarter of the descriptors that the process may have.
  std::size_t strangers = 1024;
  // A peer that has not finished connecting by then is hung up on.
  Duration handshake = std::chrono::seconds(60);
};

// Until its handshake is done, a peer reaches nothing but a socket, and learns no UCX address. With
// no token, a listener admits only the processes of its own user.
class Listener {
 public:
  // Both run on the progress thread, so they must not block. Neither runs after destruction. An
  // exception from on_request ends that connection. A reply may be sent in that thread's place, so
  // nobody may respond while holding a lock that on_disconnect takes.
  struct Handlers {
    std::function<void(Request)> on_request;
    // This is called only for a peer that has sent a request. One that has not may have given up on
    // UCX just as it got through, and be about to connect again.
    std::function<void(ConnectionId)> on_disconnect = [](ConnectionId) {};
  };

  // Throws InvalidArgument if the address is taken, or is off loopback and there is no token.
  Listener(std::shared_ptr<ProgressThread> progress, const Address& address,
           Credentials credentials, Handlers handlers, ListenerLimits limits = {});
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // Returns the address, with the port that the kernel picked if it was given as 0.
  const Address& address() const { return address_; }

 private:
  class State;

  std::shared_ptr<ProgressThread> progress_;
  Address address_;
  std::unique_ptr<State> state_;  // only for the progress thread
};

}  // namespace hotrow::transport
