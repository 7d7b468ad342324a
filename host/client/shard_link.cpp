#include "host/client/shard_link.h"

#include <algorithm>

#include "host/base/linger.h"
#include "host/base/log.h"

namespace hotrow {

using transport::ConnectionLost;

// Only its link uses it, under that link's mutex.
struct ShardLink::SentRequest {
  // The message is kept until it has been answered, in case it has to be sent again.
  Message message;
  std::shared_future<transport::Reply> reply;
  bool may_be_held = false;
  bool is_write = false;
  int sends = 1;
  Clock::time_point first_sent = Clock::now();

  bool has_ended() const { return reply.wait_for(Duration(0)) == std::future_status::ready; }
  bool is_answered() const { return has_ended() && !reply.get().is_lost; }
  bool is_lost() const { return has_ended() && reply.get().is_lost; }
};

namespace {

// A request that keeps breaking its connection is given up after this many sends.
constexpr int kMaxSends = 3;

}  // namespace

ShardLink::ShardLink(std::string name, Dial dial, const protocol::Join& join, Timeouts timeouts,
                     std::stop_token cancel)
    : name_(std::move(name)),
      dial_(std::move(dial)),
      timeout_(timeouts.silent),
      busy_timeout_(timeouts.busy),
      cancel_(std::move(cancel)),
      join_(join) {
  const Lock lock(mutex_);
  connect(true, Deadline(timeout_));
  transport_ = connection_->transport();
}

void ShardLink::connect(bool first_time, const Deadline& deadline) {
  connection_ = dial_(first_time, deadline);
  payload_memory_ = connection_->payload_memory();
  const Message join{protocol::encode(protocol::Request{join_})};
  const Message joined = await_reply(connection_->request(join), name_, deadline, cancel_);
  const auto [incarnation, version, checkpoint_id, memory_limit] =
      protocol::decode<protocol::JoinReply>(joined.head);
  join_.incarnation = incarnation;
  if (!first_time) return;
  checkpoint_id_ = checkpoint_id;
  memory_limit_ = memory_limit;
  for (const Pulled what : kAllPulled) saw_version(what, version);
}

void ShardLink::saw_version(Pulled what, std::uint64_t version) {
  if (versions_seen_[static_cast<std::size_t>(what)].exchange(version) <= version) return;
  // The version has fallen, so the shard has gone back to a checkpoint.
  for (std::atomic<std::uint64_t>& seen : versions_seen_) seen = std::min(seen.load(), version);
}

PayloadMemory ShardLink::payload_memory() const {
  const Lock lock(mutex_);
  return payload_memory_;
}

void ShardLink::check() {
  const Lock lock(mutex_);
  require_connection();
}

void ShardLink::require_connection() {
  if (!failure_) return;
  if (!join_.is_reader || cancel_.stop_requested()) fail(*failure_);
  failure_.reset();
  try {
    connect(false, Deadline(timeout_));
  } catch (const Error& error) {
    fail(error);
  }
}

void ShardLink::require_room_for(std::size_t payload_bytes) const {
  if (payload_bytes <= largest_payload_within(memory_limit_)) return;
  throw OutOfMemory(name_ + ": " + payload_past_memory(payload_bytes, memory_limit_).what());
}

std::uint64_t ShardLink::incarnation() const {
  const Lock lock(mutex_);
  return join_.incarnation;
}

std::uint64_t ShardLink::next_push() const {
  const Lock lock(mutex_);
  return pushes_to_skip_ == 0 ? writes_ + 1 : 0;
}

bool ShardLink::has_failed() const {
  const Lock lock(mutex_);
  return failure_.has_value();
}

void ShardLink::fail(const Error& error) {
  const Error& first = failure_ ? *failure_ : failure_.emplace(error);
  connection_.reset();
  payload_memory_.pool = BufferPool();  // It may keep memory that was shared with the shard.
  unanswered_.clear();
  throw_error(first.code(), first.what());
}

void ShardLink::forget_answered() {
  std::erase_if(unanswered_, [&](const std::shared_ptr<SentRequest>& sent) {
    if (!sent->is_answered()) return false;
    bytes_received_ += sent->reply.get().message.payload.size();
    sent->message = {};
    return true;
  });
}

// Only this function keeps to the transport's window, whose last slot is for the heartbeat.
void ShardLink::wait_for_slots(Lock<Mutex>& lock, std::size_t slots) {
  const Deadline deadline(timeout_);
  for (forget_answered(); unanswered_.size() + slots >= transport::kWindow;) {
    // Prefer a request that no step can hold up, since it will be answered sooner than the oldest.
    const auto quick = std::ranges::find(unanswered_, false, &SentRequest::may_be_held);
    const std::shared_ptr first = quick == unanswered_.end() ? unanswered_.front() : *quick;
    wait_for_answer(lock, *first, deadline);
  }
}

void ShardLink::wait_for_room() {
  Lock lock(mutex_);
  wait_for_slots(lock, 3);  // They are for this request, a barrier and a read.
}

std::shared_ptr<ShardLink::SentRequest> ShardLink::send(protocol::Request request, Buffer payload) {
  const InterruptionScope uninterruptible({});  // A push must reach every shard or none.
  Lock lock(mutex_);
  wait_for_slots(lock, 1);
  require_connection();
  if (auto* write = std::get_if<protocol::Write>(&request)) write->sequence = ++writes_;
  bytes_sent_ += payload.size();
  const auto sent = std::make_shared<SentRequest>();
  sent->may_be_held = protocol::keeps_order(request);
  sent->is_write = protocol::is_any_of<protocol::Write, protocol::ChangeTable>(request);
  if (protocol::asks_for_lease(request))
    leases_end_ = Clock::now() + protocol::lease_time(timeout_);
  sent->message = {protocol::encode(request), std::move(payload)};
  sent->reply = connection_->request(sent->message);
  return unanswered_.emplace_back(sent);
}

transport::Reply ShardLink::await(const SentRequest& request, const Deadline& deadline) {
  Lock lock(mutex_);
  wait_for_answer(lock, request, deadline);
  return request.reply.get();
}

void ShardLink::wait_for_answer(Lock<Mutex>& lock, const SentRequest& request,
                                const Deadline& deadline) {
  while (!request.is_answered()) {
    if (failure_) fail(*failure_);
    if (cancel_.stop_requested()) fail(transport::cancelled_wait(name_));
    const bool has_run_out = is_overdue(request, deadline);
    const bool is_extended = deadline.passed() && !has_run_out;
    if (request.is_lost()) {
      reconnect(request, is_extended ? Deadline(timeout_) : deadline);
    } else if (has_run_out) {
      fail(Timeout(name_ + " did not answer within " + describe(timeout_)));
    } else {
      const Deadline slice = is_extended ? Deadline(timeout_ / 8 + Duration(1)) : deadline;
      lock.released([&, reply = request.reply] {
        if (linger_until([&] { return reply.wait_for(Duration(0)) == std::future_status::ready; }))
          return;
        if (reply.wait_until(next_wake_time(slice, cancel_)) != std::future_status::ready)
          check_interruption();
      });
    }
  }
  forget_answered();
}

bool ShardLink::is_overdue(const SentRequest& request, const Deadline& deadline) {
  if (!deadline.passed()) return false;
  note_beat();
  return !request.may_be_held ||
         Clock::now() >= std::min(last_heard_ + timeout_, request.first_sent + busy_timeout_);
}

bool ShardLink::note_beat() {
  if (!beat_.valid()) return true;
  if (beat_.wait_for(Duration(0)) != std::future_status::ready) return false;
  if (!beat_.get().is_lost) last_heard_ = beat_sent_;
  return true;
}

void ShardLink::beat(Clock::time_point idle_at) {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || failure_ || !note_beat()) return;
  try {
    const auto is_open_write = [](const auto& sent) {
      return sent->is_write && !sent->is_answered();
    };
    const protocol::Heartbeat beat{idle_at <= leases_end_ ||
                                   std::ranges::any_of(unanswered_, is_open_write)};
    beat_sent_ = Clock::now();
    beat_ = connection_->request({protocol::encode(protocol::Request{beat})});
  } catch (const std::exception& error) {
    log_debug(error.what());
  }
}

void ShardLink::reconnect(const SentRequest& lost, const Deadline& deadline) {
  const std::string loss = "lost the connection to " + name_;
  // A reader's link may have failed and connected again while this request's thread slept.
  if (std::ranges::count(unanswered_, &lost, &std::shared_ptr<SentRequest>::get) == 0)
    throw Unavailable(loss);
  if (lost.sends >= kMaxSends) fail(Unavailable(loss + " again and again"));
  try {
    connection_.reset();  // Now every request is either answered or lost.
    connect(false, deadline);
    log_warning(loss + ", and reconnected");
    forget_answered();
    for (const std::shared_ptr<SentRequest>& sent : unanswered_) {
      ++sent->sends;
      sent->reply = connection_->request(sent->message);
    }
  } catch (const ConnectionLost&) {
    fail(Unavailable(loss + ", and nothing listens there any more"));
  } catch (const Error& error) {
    fail(error);
  }
}

}  // namespace hotrow
