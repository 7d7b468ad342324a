#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "host/client/shards.h"
#include "host/protocol/messages.h"
#include "transport/request.h"

namespace hotrow {

// A client's membership of one shard. If the connection drops it reconnects and sends again what
// was unanswered; the shard recognises the writes that it has already applied. Once the shard
// cannot be reached, has restarted or has let a deadline pass, every call fails. Thread-safe.
class ShardLink {
 public:
  // `first_time` means that the shard may not have started yet.
  using Dial = std::function<std::unique_ptr<transport::Requester>(bool first_time,
                                                                   const Deadline& deadline)>;

  // As in ClientOptions.
  struct Timeouts {
    Duration silent;
    Duration busy;
  };
  // How many calls may be unanswered. The last place in the transport's window is the heartbeat's.
  static constexpr std::size_t kMaxCalls = transport::kWindow - 1;

  struct Call;
  using CallPtr = std::shared_ptr<Call>;

  // Connects and joins.
  ShardLink(std::string name, Dial dial, const protocol::Join& join, Timeouts timeouts,
            std::stop_token cancel);

  Duration timeout() const { return timeout_; }
  bool accepts_gpu_memory() const { return accepts_gpu_memory_; }
  const std::string& transport() const { return transport_; }

  // The shard's version when this client joined, or last pulled that kind of thing.
  std::uint64_t version_seen(Pulled what) const {
    return versions_seen_[static_cast<std::size_t>(what)];
  }
  void saw_version(Pulled what, std::uint64_t version);
  // Of the checkpoint that the server was started from, or 0.
  std::uint64_t checkpoint_id() const { return checkpoint_id_; }
  // As in protocol::Welcome.
  std::uint64_t incarnation() const;
  Traffic traffic() const { return {bytes_sent_, bytes_received_}; }

  // Throws what every call would, if the link has failed.
  void check() const;
  bool has_failed() const;
  // Throws OutOfMemory if the shard would not take in a payload of that size.
  void require_room_for(std::size_t payload_bytes) const;
  // Gives a Write its sequence number. Waits if too many calls are unanswered.
  CallPtr send(protocol::Request request, Buffer payload = {});
  void wait_until_fewer_than(std::size_t unanswered);
  // Waits until the call has a reply, reconnecting as needed. Throws only if the link fails.
  std::shared_future<transport::Reply> settle(const CallPtr& call, const Deadline& deadline);
  // The reply's message, or its error.
  Message wait(const CallPtr& call);
  // Sends a heartbeat, unless the last is unanswered. It neither waits nor fails. For as long as
  // the shard answers these, a call that it may be holding for other workers has the busy timeout.
  void beat();

 private:
  void connect(bool first_time, const Deadline& deadline);
  std::unique_lock<std::mutex> lock_with_fewer_than(std::size_t unanswered,
                                                    const Deadline& deadline);
  // These need mutex_.
  void reconnect(const Call& lost, const Deadline& deadline);
  void forget_answered();
  // Whether the last heartbeat has been answered or lost.
  bool note_beat();
  bool is_overdue(const Call& call, const Deadline& deadline);
  [[noreturn]] void fail(const Error& error);

  std::string name_;
  Dial dial_;
  Duration timeout_;
  Duration busy_timeout_;
  std::stop_token cancel_;
  bool accepts_gpu_memory_ = false;
  std::string transport_;
  std::uint64_t checkpoint_id_ = 0;
  std::uint64_t memory_limit_ = 0;
  std::array<std::atomic<std::uint64_t>, kAllPulled.size()> versions_seen_{};
  std::atomic<std::uint64_t> bytes_sent_ = 0;
  std::atomic<std::uint64_t> bytes_received_ = 0;

  mutable std::mutex mutex_;
  // Guarded by mutex_, as are the calls' fields.
  protocol::Join join_;
  std::unique_ptr<transport::Requester> connection_;
  std::uint64_t writes_ = 0;
  std::deque<CallPtr> unanswered_;
  std::future<transport::Reply> beat_;
  Clock::time_point beat_sent_;
  Clock::time_point last_heard_;
  std::optional<Error> failure_;
};

}  // namespace hotrow
