#include "host/job/membership.h"

#include "host/base/log.h"
#include "host/base/signal_watch.h"

namespace hotrow::job {
namespace {

// A wait is logged once it has lasted this long.
constexpr Duration kUnremarkableWait{2000};
constexpr Duration kSignalInterval{50};

}  // namespace

Membership::Membership(MemberOptions options)
    : options_(std::move(options)),
      peer_("the chief at " + options_.chief.address),
      beat_{options_.identity},
      needs_chief_(!options_.chief_is_optional),
      join_deadline_(options_.chief_is_optional ? kMaxTimeout : options_.join_timeout),
      heartbeat_(options_.chief, peer_,
                 {[this] { return compose(); },
                  [this](const std::string& reply) {
                    hear(protocol::decode<protocol::ChiefReply>(reply));
                  },
                  [this](const Error& error) { note_failure(error); }}) {}

std::string Membership::compose() {
  const Lock lock(mutex_);
  beat_.is_leaving = options_.is_terminated();
  beat_.wants_stop = options_.stops_job && beat_.is_leaving;
  return protocol::encode(beat_);
}

void Membership::hear(protocol::ChiefReply reply) {
  const Lock lock(mutex_);
  if (reply_.outcome) return;
  if (reply.assignment) assignment_ = reply.assignment;
  beat_.known_generation = std::max(beat_.known_generation, reply.generation);
  if (reply.task_address != reply_.task_address || reply.outcome)
    std::exchange(tasks_outdated_, {}).request_stop();
  reply_ = std::move(reply);
  failure_.reset();
  needs_chief_ = true;
  join_deadline_ = Deadline(options_.join_timeout);
  std::erase_if(watches_, [&](const auto& watch) HOTROW_REQUIRES(mutex_) {
    if (has_ended(watch.first)) watch.second.request_stop();
    return watch.second.stop_requested();
  });
  report_wait(reply_.outcome ? "" : reply_.missing);
  changed_.notify_all();
}

void Membership::note_failure(const Error& error) {
  const Lock lock(mutex_);
  if (reply_.outcome) return;
  failure_ = error;
  for (const auto& [generation, watch] : std::exchange(watches_, {})) watch.request_stop();
  if (needs_chief_) report_wait(peer_, std::string(": ") + error.what());
  changed_.notify_all();
}

void Membership::report_wait(const std::string& whom, const std::string& detail) {
  if (std::exchange(awaited_, whom) != whom) log_deadline_.emplace(kUnremarkableWait);
  if (whom.empty() || !log_deadline_ || !log_deadline_->passed()) return;
  log_deadline_.reset();
  log_info("waiting for " + whom + detail);
}

// A generation that this process has not heard of yet is the newest, and so has not ended.
bool Membership::has_ended(std::uint64_t generation) const {
  return failure_ || reply_.outcome || generation < beat_.known_generation ||
         (generation == beat_.known_generation && !reply_.is_running);
}

void Membership::wait_until(Lock<Mutex>& lock, const std::function<bool()>& is_over,
                            Duration grace) {
  std::optional<Deadline> end;
  while (!is_over()) {
    if (!end && options_.is_terminated()) end.emplace(grace);
    if (end && (failure_ || (end->passed() && !options_.stops_job)))
      throw Interrupted{stop_signal()};
    transport::check_contact(peer_, failure_, join_deadline_, needs_chief_);
    changed_.wait_for(lock, kSignalInterval);
  }
}

std::optional<protocol::RankAssignment> Membership::next_assignment(bool has_unsaved_state) {
  Lock lock(mutex_);
  const auto has_assignment = [&]() HOTROW_REQUIRES(mutex_) {
    // A generation can end before this process has taken up its rank.
    if (assignment_ && has_ended(assignment_->generation))
      joined_generation_ = std::exchange(assignment_, {})->generation;
    if (std::exchange(beat_.finished_generation, joined_generation_) != joined_generation_)
      heartbeat_.hurry();
    return assignment_ || reply_.outcome;
  };
  // The grace is long enough for the chief to give up on a silent worker.
  wait_until(lock, has_assignment, has_unsaved_state ? 2 * options_.chief.timeout : Duration(0));
  if (assignment_) joined_generation_ = assignment_->generation;
  return std::exchange(assignment_, {});
}

void Membership::hold(std::uint64_t generation) {
  const Lock lock(mutex_);
  beat_.held_generation = generation;
  heartbeat_.hurry();
}

std::stop_token Membership::watch(std::uint64_t generation) {
  const Lock lock(mutex_);
  const std::stop_source source;
  if (has_ended(generation)) {
    source.request_stop();
  } else {
    watches_.emplace(generation, source);
  }
  return source.get_token();
}

void Membership::await_end_of(std::uint64_t generation) {
  Lock lock(mutex_);
  wait_until(lock, [&]() HOTROW_REQUIRES(mutex_) { return has_ended(generation); });
}

bool Membership::has_newcomers() const {
  const Lock lock(mutex_);
  return reply_.has_newcomers;
}

bool Membership::is_stopping() const {
  const Lock lock(mutex_);
  return reply_.is_stopping;
}

std::optional<Membership::Tasks> Membership::await_tasks(const std::stop_token& stop) {
  Lock lock(mutex_);
  const auto is_over = [&]() HOTROW_REQUIRES(mutex_) {
    return reply_.outcome || stop.stop_requested();
  };
  while (!is_over() && reply_.task_address.empty()) changed_.wait_for(lock, kSignalInterval);
  if (is_over()) return std::nullopt;
  return Tasks{reply_.task_address, tasks_outdated_.get_token()};
}

void Membership::end_job(protocol::Outcome outcome) {
  const Lock lock(mutex_);
  beat_.outcome = std::move(outcome);
  heartbeat_.hurry();
}

protocol::Outcome Membership::await_outcome(const std::function<void()>& meanwhile) {
  Lock lock(mutex_);
  wait_until(lock, [&]() HOTROW_REQUIRES(mutex_) {
    if (!reply_.outcome) lock.released(meanwhile);
    return reply_.outcome.has_value();
  });
  return reply_.outcome.value_or(protocol::Outcome{});
}

}  // namespace hotrow::job
