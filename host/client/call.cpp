#include "host/client/call.h"

namespace hotrow {

std::vector<Message> Call::wait() try {
  std::vector<Message> messages(shards_.size());
  if (has_thrown_) return messages;
  const Deadline deadline(timeout_);
  std::vector<transport::Reply> replies;
  replies.reserve(shards_.size());
  for (const auto& [link, request, reply] : shards_)
    replies.push_back(link == nullptr ? transport::Reply{reply} : link->await(*request, deadline));
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    const ShardLink* const link = shards_[shard].link;
    messages[shard] = message_of(std::move(replies[shard]), link == nullptr ? "" : link->name());
  }
  return messages;
} catch (const WaitInterrupted&) {
  throw;  // The call goes on, and can be waited for again.
} catch (const Error&) {
  if (!has_thrown_.exchange(true)) throw;
  return std::vector<Message>(shards_.size());
}

PushResult Call::wait_for_result() {
  PushResult total{.accepted = false};
  for (const Message& reply : wait()) {
    if (reply.head.empty()) continue;
    const auto [accepted, version, refusing] = protocol::decode<PushResult>(reply.head);
    total = {total.accepted || accepted, std::max(total.version, version),
             total.refusing_shards + refusing};
  }
  return total;
}

std::vector<Message> ask_each(std::span<const std::shared_ptr<ShardLink>> links,
                              const protocol::Request& request) {
  Call call(links.size());
  for (std::size_t shard = 0; shard < links.size(); ++shard)
    call.send(shard, *links[shard], request);
  return call.wait();
}

}  // namespace hotrow
