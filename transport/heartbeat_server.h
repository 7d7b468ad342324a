#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "transport/heartbeat_client.h"
#include "transport/listener.h"

namespace hotrow::transport {

// Answers heartbeats, and notices the peers whose beats have stopped.
class HeartbeatServer {
 public:
  // They run under lock(), and never after destruction.
  struct Handlers {
    // Returns the reply, or throws to refuse the peer.
    std::function<std::string(ConnectionId peer, const std::string& beat)> on_beat;
    // If it beats again after all, it is as a new peer.
    std::function<void(ConnectionId peer, const std::string& why)> on_loss;
  };

  HeartbeatServer(const HeartbeatOptions& link, Handlers handlers);

  std::string address() const { return address_; }

  // Guards whatever the handlers use.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  // Returns after the next beat or loss, and soon in any case.
  void wait(std::unique_lock<std::mutex>& lock);
  void lose_the_silent();
  // Gives the peers a moment to hear that all is over, and to hang up.
  void await_departures(std::unique_lock<std::mutex>& lock);
  // Frees the port. Not under lock().
  void stop_listening() { listener_.reset(); }

 private:
  void answer(const Request& request);
  void lose(ConnectionId peer, const std::string& why);

  Duration timeout_;
  Handlers handlers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Guarded by mutex_.
  std::map<ConnectionId, Clock::time_point> last_heard_;
  Clock::time_point last_check_ = Clock::now();

  std::string address_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace hotrow::transport
