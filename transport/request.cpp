#include "transport/request.h"

#include <fmt/format.h>

#include <atomic>

namespace hotrow::transport {

ConnectionId new_connection_id() {
  static std::atomic<ConnectionId> last = 0;
  return ++last;
}

Message await_reply(const std::shared_future<Reply>& reply, const std::string& peer,
                    const Deadline& deadline) {
  if (reply.wait_until(deadline.time()) != std::future_status::ready) {
    throw Timeout(fmt::format("{} did not answer within {}", peer, describe(deadline.timeout())));
  }
  const auto& [message, error, is_lost] = reply.get();
  if (is_lost) throw ConnectionLost(message.head);
  if (error) throw_error(*error, peer + ": " + message.head);
  return message;
}

}  // namespace hotrow::transport
