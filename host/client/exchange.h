#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "host/client/shard_link.h"

namespace hotrow {

// One call to each of several shards. Thread-safe.
class Exchange {
 public:
  void add(std::size_t shard, ShardLink& link, ShardLink::CallPtr call) {
    calls_.push_back({shard, &link, std::move(call)});
  }

  // For a shard that needs no call, since it has applied the write already.
  void note_applied(std::uint64_t version) { result_ = {true, std::max(result_.version, version)}; }

  // The replies by shard, empty where none was asked. Only the first caller gets them, or an error.
  // A shard's refusal is thrown once the others have answered too, and its loss at once.
  std::vector<Message> await(std::size_t shards) {
    const std::lock_guard lock(mutex_);
    return collect(shards);
  }

  // The same for a write, whose result every caller gets.
  PushResult await_result(std::size_t shards) {
    const std::lock_guard lock(mutex_);
    for (const Message& reply : collect(shards)) {
      if (reply.head.empty()) continue;
      const auto [accepted, version, refusing] = protocol::decode<PushResult>(reply.head);
      result_ = {result_.accepted || accepted, std::max(result_.version, version),
                 result_.refusing_shards + refusing};
    }
    return result_;
  }

 private:
  std::vector<Message> collect(std::size_t shards) {
    std::vector<Sent> calls = std::exchange(calls_, {});
    if (calls.empty()) return std::vector<Message>(shards);
    const Deadline deadline(calls.front().link->timeout());
    try {
      for (const Sent& sent : calls) sent.link->settle(sent.call, deadline);
    } catch (const WaitInterrupted&) {
      calls_ = std::move(calls);  // for whoever waits next
      throw;
    }
    std::vector<Message> replies(shards);
    for (const auto& [shard, link, call] : calls) replies[shard] = link->wait(call);
    return replies;
  }

  struct Sent {
    std::size_t shard;
    ShardLink* link;
    ShardLink::CallPtr call;
  };

  InterruptibleMutex mutex_;
  std::vector<Sent> calls_;
  PushResult result_{.accepted = false};
};

}  // namespace hotrow
