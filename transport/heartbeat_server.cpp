#include "transport/heartbeat_server.h"

#include <vector>

namespace hotrow::cluster {
namespace {

constexpr Duration kCheckInterval{20};
constexpr Duration kFarewell = std::chrono::seconds(5);

}  // namespace

RollCall::RollCall(const BeatLink& link, Handlers handlers)
    : timeout_(link.timeout), handlers_(std::move(handlers)) {
  listener_ = std::make_unique<transport::Listener>(
      transport::make_socket_worker(), transport::Address(link.address), link.credentials,
      transport::Listener::Handlers{[this](const transport::Request& request) { answer(request); },
                                    [this](ConnectionId peer) {
                                      const std::lock_guard lock(mutex_);
                                      lose(peer, "has gone");
                                    }});
  address_ = listener_->address().text();
}

void RollCall::answer(const transport::Request& request) {
  const std::lock_guard lock(mutex_);
  lose_the_silent();
  last_heard_[request.connection] = Clock::now();
  try {
    request.respond({{handlers_.on_beat(request.connection, request.message.head)}});
  } catch (const std::exception& error) {
    request.respond(transport::Reply::failure(error));
  }
  changed_.notify_all();
}

void RollCall::lose(ConnectionId peer, const std::string& why) {
  if (last_heard_.erase(peer) != 0) handlers_.on_loss(peer, why);
  changed_.notify_all();
}

void RollCall::lose_the_silent() {
  const Clock::time_point now = Clock::now();
  if (now - last_check_ < kCheckInterval) return;
  // If nothing at all was heard for that long, it may be this process that stood still.
  const bool was_deaf = now - std::exchange(last_check_, now) > timeout_ / 2;
  std::vector<ConnectionId> silent;
  for (auto& [peer, heard] : last_heard_) {
    if (was_deaf) heard = now;
    if (now - heard > timeout_) silent.push_back(peer);
  }
  for (const ConnectionId peer : silent) lose(peer, "was silent for " + describe(timeout_));
}

void RollCall::wait(std::unique_lock<std::mutex>& lock) {
  changed_.wait_for(lock, kCheckInterval);
  lose_the_silent();
}

void RollCall::await_departures(std::unique_lock<std::mutex>& lock) {
  for (const Deadline deadline(kFarewell); !last_heard_.empty() && !deadline.passed();) wait(lock);
}

}  // namespace hotrow::cluster
