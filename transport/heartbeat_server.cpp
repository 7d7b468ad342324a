#include "transport/heartbeat_server.h"

#include <vector>

namespace hotrow::transport {
namespace {

constexpr Duration kCheckInterval{20};
constexpr Duration kDepartureTimeout = std::chrono::seconds(5);

}  // namespace

HeartbeatServer::HeartbeatServer(const HeartbeatOptions& options, Handlers handlers)
    : timeout_(options.timeout), handlers_(std::move(handlers)) {
  listener_ = std::make_unique<Listener>(
      make_socket_thread(), Address(options.address), options.credentials,
      Listener::Handlers{[this](const Request& request) { answer(request); },
                         [this](ConnectionId peer) {
                           const Lock lock(mutex_);
                           lose(peer, "has gone");
                         }},
      ListenerLimits{.handshake = timeout_});
  address_ = listener_->address().text();
}

void HeartbeatServer::answer(const Request& request) {
  const Lock lock(mutex_);
  drop_silent_peers();
  last_heard_[request.connection] = Clock::now();
  try {
    request.respond({{handlers_.on_beat(request.connection, request.message.head)}});
  } catch (const std::exception& error) {
    request.respond(Reply::failure(error));
  }
  changed_.notify_all();
}

void HeartbeatServer::lose(ConnectionId peer, const std::string& why) {
  if (last_heard_.erase(peer) != 0) handlers_.on_loss(peer, why);
  changed_.notify_all();
}

void HeartbeatServer::drop_silent_peers() {
  const Clock::time_point now = Clock::now();
  if (now - last_check_ < kCheckInterval) return;
  // If nothing at all was heard for that long, it may be this process that stood still.
  const bool was_stalled = now - std::exchange(last_check_, now) > timeout_ / 2;
  std::vector<ConnectionId> silent;
  for (auto& [peer, heard] : last_heard_) {
    if (was_stalled) heard = now;
    if (now - heard > timeout_) silent.push_back(peer);
  }
  for (const ConnectionId peer : silent) lose(peer, "was silent for " + describe(timeout_));
}

void HeartbeatServer::wait(Lock<Mutex>& lock) {
  changed_.wait_for(lock, kCheckInterval);
  drop_silent_peers();
}

void HeartbeatServer::await_departures(Lock<Mutex>& lock) {
  for (const Deadline deadline(kDepartureTimeout); !last_heard_.empty() && !deadline.passed();)
    wait(lock);
}

}  // namespace hotrow::transport
