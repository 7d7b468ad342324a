// A Membership keeps one process in contact with its job's chief.

#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <optional>

#include "host/base/mutex.h"
#include "host/protocol/cluster_messages.h"
#include "transport/heartbeat_client.h"

namespace hotrow::job {

struct MemberOptions {
  transport::HeartbeatOptions chief;
  protocol::Identity identity;
  // How long the chief may be out of reach.
  Duration join_timeout{};
  // If set, the process is of use without a job, and waits for the first contact without limit.
  bool chief_is_optional = false;
  // Whether the process has been told to end. If `stops_job`, the job is then asked to save and
  // stop. Otherwise, or if the chief is out of reach, waits throw Interrupted.
  std::function<bool()> is_terminated = [] { return false; };
  bool stops_job = false;
};

// Thread-safe. Its waits throw if the chief refuses the process, or stays out of reach.
class Membership {
 public:
  explicit Membership(MemberOptions options);

  // Leaves the current generation, and waits for the next. Returns nothing once the job has ended.
  // With `has_unsaved_state`, being told to end does not cut the wait short for a while.
  std::optional<protocol::RankAssignment> next_assignment(bool has_unsaved_state);
  // Tells the chief that this worker has the job's state, and could pass it on.
  void hold(std::uint64_t generation);
  // Returns a token that stops once that generation has ended, or the chief is out of reach.
  std::stop_token watch(std::uint64_t generation);
  void await_end_of(std::uint64_t generation);

  bool has_newcomers() const;
  bool is_stopping() const;

  // A coordinator's address, and a token that stops once that is no longer the job's.
  struct Tasks {
    std::string address;
    std::stop_token outdated;
  };
  // Waits for a coordinator. Returns nothing once the job has ended, or `stop` has come.
  std::optional<Tasks> await_tasks(const std::stop_token& stop);

  // The first outcome that the chief hears is the job's.
  void end_job(protocol::Outcome outcome);
  // Calls `meanwhile` many times a second, and passes on what that throws.
  protocol::Outcome await_outcome(const std::function<void()>& meanwhile = [] {});

 private:
  std::string compose();
  void hear(protocol::ChiefReply reply);
  void note_failure(const Error& error);
  bool has_ended(std::uint64_t generation) const HOTROW_REQUIRES(mutex_);
  void report_wait(const std::string& whom, const std::string& detail = {}) HOTROW_REQUIRES(mutex_);
  void wait_until(Lock<Mutex>& lock, const std::function<bool()>& is_over, Duration grace = {})
      HOTROW_REQUIRES(mutex_);

  MemberOptions options_;
  std::string peer_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  protocol::MemberBeat beat_ HOTROW_GUARDED_BY(mutex_);
  protocol::ChiefReply reply_ HOTROW_GUARDED_BY(mutex_);
  // An assignment stays here until it is taken, and then only its generation is kept.
  std::optional<protocol::RankAssignment> assignment_ HOTROW_GUARDED_BY(mutex_);
  std::uint64_t joined_generation_ HOTROW_GUARDED_BY(mutex_) = 0;
  // This is set while the chief is out of reach.
  std::optional<Error> failure_ HOTROW_GUARDED_BY(mutex_);
  bool needs_chief_ HOTROW_GUARDED_BY(mutex_);
  Deadline join_deadline_ HOTROW_GUARDED_BY(mutex_);
  std::multimap<std::uint64_t, std::stop_source> watches_ HOTROW_GUARDED_BY(mutex_);
  std::stop_source tasks_outdated_ HOTROW_GUARDED_BY(mutex_);
  std::string awaited_ HOTROW_GUARDED_BY(mutex_);
  std::optional<Deadline> log_deadline_ HOTROW_GUARDED_BY(mutex_);

  transport::HeartbeatClient heartbeat_;
};

}  // namespace hotrow::job
