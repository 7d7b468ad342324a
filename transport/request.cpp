#include "transport/request.h"

#include <fmt/format.h>

#include <atomic>

namespace hotrow::transport {

ConnectionId new_connection_id() {
  static std::atomic<ConnectionId> last = 0;
  return ++last;
}

Cancelled cancelled_wait(const std::string& peer) {
  return Cancelled("the wait for " + peer + " was called off");
}

Timeout no_answer(const std::string& peer, const Deadline& deadline) {
  return Timeout(fmt::format("{} did not answer within {}", peer, describe(deadline.timeout())));
}

Message message_of(Reply reply, const std::string& peer) {
  if (reply.is_lost) throw ConnectionLost(reply.message.head);
  if (reply.error) throw_error(*reply.error, peer + ": " + reply.message.head);
  return std::move(reply.message);
}

Message await_reply(const std::shared_future<Reply>& reply, const std::string& peer,
                    const Deadline& deadline, const std::stop_token& cancel) {
  while (reply.wait_until(next_wake_time(deadline, cancel)) != std::future_status::ready) {
    if (cancel.stop_requested()) throw cancelled_wait(peer);
    check_interruption();
    if (deadline.passed()) throw no_answer(peer, deadline);
  }
  return message_of(reply.get(), peer);
}

}  // namespace hotrow::transport
