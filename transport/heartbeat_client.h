// A HeartbeatClient sends beats to a HeartbeatServer from its own thread, reconnecting as needed.

#pragma once

#include <condition_variable>
#include <functional>
#include <string>
#include <thread>

#include "host/base/mutex.h"
#include "transport/connection.h"

namespace hotrow::transport {

// Where a chief or coordinator listens, and how long either end waits for the other.
struct HeartbeatOptions {
  std::string address;
  Credentials credentials;
  Duration timeout{};
};

// Returns a name for this process, such as "host-3 (process 41)".
std::string own_name();

// Throws `failure` if it is a refusal and `throws_refusal`, or Timeout once the time is up.
void check_contact(const std::string& peer, const std::optional<Error>& failure,
                   const Deadline& join_timeout, bool throws_refusal = true);

class HeartbeatClient {
 public:
  // Handlers run on the client's thread, one at a time, and never after its destruction.
  struct Handlers {
    std::function<std::string()> compose;
    std::function<void(const std::string& reply)> on_reply;
    // An InvalidArgument is a refusal, after which no more beats are sent.
    std::function<void(const Error& error)> on_failure;
  };

  // `peer` names the server in errors.
  HeartbeatClient(HeartbeatOptions options, std::string peer, Handlers handlers);

  // Sends the next beat at once, and the following ones soon. Thread-safe.
  void hurry();

 private:
  void send_beats(const std::stop_token& stop);
  // Returns whether it was cut short by hurry().
  bool sleep_for(Duration pause, const std::stop_token& stop);

  HeartbeatOptions options_;
  std::string peer_;
  Handlers handlers_;
  std::shared_ptr<ProgressThread> progress_ = make_socket_thread();

  Mutex mutex_;
  std::condition_variable_any hurried_;
  bool is_hurried_ HOTROW_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace hotrow::transport
