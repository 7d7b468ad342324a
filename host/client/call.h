// A Call is a client's requests in flight, at most one to each shard, and the wait for replies.

#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "host/client/shard_link.h"

namespace hotrow {

// Once its requests are sent, any number of threads may wait for it. The links must outlive it.
class Call {
 public:
  explicit Call(std::size_t shards) : shards_(shards) {}

  void send(std::size_t shard, ShardLink& link, protocol::Request request, Buffer payload = {}) {
    timeout_ = link.timeout();
    shards_[shard] = {&link, link.send(std::move(request), std::move(payload))};
  }
  // Gives the reply of a shard that needs no request.
  void answer(std::size_t shard, Message reply) { shards_[shard].reply = std::move(reply); }

  // Returns each shard's reply, which is empty if it was not asked. A shard's refusal is thrown
  // once the others have answered too, and its loss at once. Only the first waiter gets an error,
  // and later ones get empty replies.
  std::vector<Message> wait();
  // Does the same for a write, and combines the shards' results.
  PushResult wait_for_result();

  // A lookup sets this to send those of its requests that no push has taken along.
  std::function<void(Call& self)> send_unsent;
  // A lookup sets this to queue the device's work that remains once the replies are in.
  std::function<void(const std::vector<Message>& replies)> finish;

 private:
  struct ToShard {
    ShardLink* link = nullptr;
    std::shared_ptr<ShardLink::SentRequest> request{};
    Message reply{};
  };

  std::vector<ToShard> shards_;
  // All of a client's links have the same one.
  Duration timeout_{};
  std::atomic<bool> has_thrown_ = false;
};

// Sends the request to each of those shards, and returns their replies.
std::vector<Message> ask_each(std::span<const std::shared_ptr<ShardLink>> links,
                              const protocol::Request& request);

}  // namespace hotrow
