#include "transport/channel.h"

#include <utility>

#include "host/base/require.h"

namespace hotrow::transport {

Channel::Envelope Channel::Envelope::of(std::uint64_t tag, const Reply& content) {
  return {tag, content.message.payload.size(),
          static_cast<std::uint32_t>(content.message.head.size()),
          content.error ? static_cast<std::uint32_t>(*content.error) : 0};
}

Reply Channel::Envelope::open() const {
  require(head_size <= kMaxHeadBytes && payload_size <= kMaxPayloadBytes, "a message is too large");
  Reply content;
  content.message.head.resize(head_size);
  if (error != 0) content.error = static_cast<ErrorCode>(error);
  return content;
}

void Channel::close(const std::string& reason) {
  if (!std::exchange(is_open_, false)) return;
  stop_transfers();
  callbacks_.on_close(reason);
}

void Channel::deliver(std::uint64_t tag, Reply content) {
  try {
    callbacks_.on_message(tag, std::move(content));
  } catch (const std::exception& error) {
    close(error.what());
  }
}

}  // namespace hotrow::transport
