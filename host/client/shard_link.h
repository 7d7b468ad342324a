// A ShardLink is a client's connection to one shard, which outlasts a dropped socket.

#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "host/base/mutex.h"
#include "host/protocol/messages.h"
#include "hotrow/types.h"
#include "transport/request.h"

namespace hotrow {

// A gradient is as old as the last pull of its kind, however recent other pulls are.
enum class Pulled : std::uint8_t { kTableRows, kVariableRows, kWholeVariables };
inline constexpr std::array kAllPulled = {Pulled::kTableRows, Pulled::kVariableRows,
                                          Pulled::kWholeVariables};

// After reconnecting, a link sends again what was unanswered, and the shard recognises the writes
// that it has already applied. Once the shard cannot be reached, has restarted or has let a
// deadline pass, every call fails. A reader has no writes to lose, so its next call tries again.
// Thread-safe.
class ShardLink {
 public:
  // `first_time` means that the shard may not have started yet.
  using Dial = std::function<std::unique_ptr<transport::Requester>(bool first_time,
                                                                   const Deadline& deadline)>;

  // These are `timeout` and `busy_timeout` of ClientOptions.
  struct Timeouts {
    Duration silent;
    Duration busy;
  };
  struct SentRequest;

  // Connects to the shard and joins its job.
  ShardLink(std::string name, Dial dial, const protocol::Join& join, Timeouts timeouts,
            std::stop_token cancel);

  Duration timeout() const { return timeout_; }
  const std::string& name() const { return name_; }
  // A new connection has new memory. A payload in the old is still sent, but may be copied first.
  PayloadMemory payload_memory() const;
  const std::string& transport() const { return transport_; }

  // Returns the shard's version when this client joined, or last made that kind of pull.
  std::uint64_t version_seen(Pulled what) const {
    return versions_seen_[static_cast<std::size_t>(what)];
  }
  void saw_version(Pulled what, std::uint64_t version);
  // Skips the next `count` pushes, which the shard has applied for an earlier generation.
  void skip_pushes(std::uint64_t count) { pushes_to_skip_ = count; }
  // Returns whether the next push is one of those, and counts it. Only the pusher calls it.
  bool skips_push() {
    if (pushes_to_skip_ == 0) return false;
    --pushes_to_skip_;
    return true;
  }
  // Returns the sequence number that the next push will be sent with, or 0 if it is to be skipped.
  std::uint64_t next_push() const;
  // Returns the id of the checkpoint that the server was started from, or 0.
  std::uint64_t checkpoint_id() const { return checkpoint_id_; }
  // Returns the random number that tells this server from a restarted one.
  std::uint64_t incarnation() const;
  Traffic traffic() const { return {bytes_sent_, bytes_received_}; }

  // Throws what every call would, if the link has failed.
  void check();
  bool has_failed() const;
  // Throws OutOfMemory if the shard would not take in a payload of that size.
  void require_room_for(std::size_t payload_bytes) const;
  // Sends a request once the window has room for it, and gives a Write its sequence number.
  std::shared_ptr<SentRequest> send(protocol::Request request, Buffer payload = {});
  // Waits until the window has room for a request that a step may hold up. Such requests never
  // fill it, so that a barrier and a read can always be sent.
  void wait_for_room();
  // Waits for the reply, reconnecting as needed. Throws only if the link fails.
  transport::Reply await(const SentRequest& request, const Deadline& deadline);
  // Sends a heartbeat, unless the last is unanswered. It neither waits nor fails. For as long as
  // the shard answers these, a call that it may be holding for other workers has the busy timeout.
  // `idle_at` is a time at which the client was not preparing a write.
  void beat(Clock::time_point idle_at);

 private:
  void connect(bool first_time, const Deadline& deadline) HOTROW_REQUIRES(mutex_);
  void require_connection() HOTROW_REQUIRES(mutex_);
  void reconnect(const SentRequest& lost, const Deadline& deadline) HOTROW_REQUIRES(mutex_);
  // These two release the lock while they wait.
  void wait_for_slots(Lock<Mutex>& lock, std::size_t slots) HOTROW_REQUIRES(mutex_);
  void wait_for_answer(Lock<Mutex>& lock, const SentRequest& request, const Deadline& deadline)
      HOTROW_REQUIRES(mutex_);
  void forget_answered() HOTROW_REQUIRES(mutex_);
  // Returns whether the last heartbeat has been answered or lost.
  bool note_beat() HOTROW_REQUIRES(mutex_);
  bool is_overdue(const SentRequest& request, const Deadline& deadline) HOTROW_REQUIRES(mutex_);
  [[noreturn]] void fail(const Error& error) HOTROW_REQUIRES(mutex_);

  std::string name_;
  Dial dial_;
  Duration timeout_;
  Duration busy_timeout_;
  std::stop_token cancel_;
  std::string transport_;
  std::uint64_t checkpoint_id_ = 0;
  std::uint64_t memory_limit_ = 0;
  std::array<std::atomic<std::uint64_t>, kAllPulled.size()> versions_seen_{};
  std::atomic<std::uint64_t> pushes_to_skip_ = 0;
  std::atomic<std::uint64_t> bytes_sent_ = 0;
  std::atomic<std::uint64_t> bytes_received_ = 0;

  mutable Mutex mutex_;
  protocol::Join join_ HOTROW_GUARDED_BY(mutex_);
  std::unique_ptr<transport::Requester> connection_ HOTROW_GUARDED_BY(mutex_);
  PayloadMemory payload_memory_ HOTROW_GUARDED_BY(mutex_);
  std::uint64_t writes_ HOTROW_GUARDED_BY(mutex_) = 0;
  std::deque<std::shared_ptr<SentRequest>> unanswered_ HOTROW_GUARDED_BY(mutex_);
  std::future<transport::Reply> beat_ HOTROW_GUARDED_BY(mutex_);
  Clock::time_point beat_sent_ HOTROW_GUARDED_BY(mutex_);
  Clock::time_point last_heard_ HOTROW_GUARDED_BY(mutex_);
  // No write may be begun after this under the leases that have been asked for.
  Clock::time_point leases_end_ HOTROW_GUARDED_BY(mutex_);
  std::optional<Error> failure_ HOTROW_GUARDED_BY(mutex_);
};

using ShardLinks = std::vector<std::shared_ptr<ShardLink>>;

}  // namespace hotrow
