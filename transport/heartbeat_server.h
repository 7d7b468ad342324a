// A HeartbeatServer answers heartbeats, and notices the peers whose beats have stopped.

#pragma once

#include <condition_variable>
#include <map>

#include "host/base/mutex.h"
#include "transport/heartbeat_client.h"
#include "transport/listener.h"

namespace hotrow::transport {

class HeartbeatServer {
 public:
  // Handlers run under mutex(), and never after the server is destroyed.
  struct Handlers {
    // Returns the reply, or throws to refuse the peer.
    std::function<std::string(ConnectionId peer, const std::string& beat)> on_beat;
    // A lost peer that beats again counts as a new one.
    std::function<void(ConnectionId peer, const std::string& why)> on_loss;
  };

  HeartbeatServer(const HeartbeatOptions& options, Handlers handlers);

  std::string address() const { return address_; }

  // Guards whatever the handlers use.
  Mutex& mutex() const HOTROW_CLANG_ATTRIBUTE(lock_returned(mutex_)) { return mutex_; }
  // Returns after the next beat or loss, and soon in any case.
  void wait(Lock<Mutex>& lock) HOTROW_REQUIRES(mutex_);
  void drop_silent_peers() HOTROW_REQUIRES(mutex_);
  // Gives the peers a moment to hear that all is over, and to hang up.
  void await_departures(Lock<Mutex>& lock) HOTROW_REQUIRES(mutex_);
  // Frees the port. The caller must not hold mutex().
  void stop_listening() { listener_.reset(); }

 private:
  void answer(const Request& request);
  void lose(ConnectionId peer, const std::string& why) HOTROW_REQUIRES(mutex_);

  Duration timeout_;
  Handlers handlers_;
  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::map<ConnectionId, Clock::time_point> last_heard_ HOTROW_GUARDED_BY(mutex_);
  Clock::time_point last_check_ HOTROW_GUARDED_BY(mutex_) = Clock::now();

  std::string address_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace hotrow::transport
