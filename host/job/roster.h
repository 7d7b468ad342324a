// The Roster is the chief's view of a job: who is there, and which of them make the current
// generation of the group. A generation ends when it loses a worker or shard, or when a worker is
// done with it. The next has all that are there, those with the job's state first. Not thread-safe.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/base/deadline.h"
#include "host/protocol/cluster_messages.h"

namespace hotrow::job {

// What a job needs in order to run.
struct JobShape {
  std::uint32_t shards = 1;
  // The number of workers to start with, and the fewest to go on with.
  std::uint32_t workers = 1;
  std::uint32_t min_workers = 1;
  // How long the job may lack a shard or a worker that it needs.
  Duration join_timeout{};
  // The settings that processes must agree on, as in protocol::Identity.
  std::map<std::string, std::string> settings{};
  bool can_save = true;
};

class Roster {
 public:
  using Peer = std::uint64_t;

  explicit Roster(JobShape shape);

  // Throws if the process does not belong to this job, or its shard is taken.
  protocol::ChiefReply hear(Peer peer, const protocol::MemberBeat& beat);
  void lose(Peer peer, const std::string& why);
  bool has_ended() const { return outcome_.has_value(); }

 private:
  using Beats = std::vector<const protocol::MemberBeat*>;
  struct Place {
    std::uint32_t rank = 0;
    // The worker has been in every generation from this one on, and the state has lasted since.
    std::uint64_t since = 0;
  };

  void admit(Peer peer, const protocol::Identity& identity);
  std::map<std::string, std::string> agreed_settings() const;
  void interrupt();
  void try_to_form();
  void form(Beats workers, const std::string& loss);

  // Returns the beat of each shard's holder, or null where a shard is missing.
  Beats shard_holders() const;
  Beats group_candidates() const;
  std::size_t worker_count() const;
  std::uint32_t workers_needed() const;
  bool is_waiting(const protocol::MemberBeat& worker) const;
  bool holds_state(const protocol::MemberBeat& worker) const;
  std::string find_missing() const;
  std::string find_loss(const Beats& workers) const;

  JobShape shape_;
  std::map<Peer, protocol::MemberBeat> members_;
  Clock::time_point last_arrival_;
  // Whether any member has been in a generation, perhaps of an earlier chief.
  bool has_started_ = false;
  bool is_stopping_ = false;
  std::optional<protocol::Outcome> outcome_;
  std::string task_address_;

  // The current generation.
  protocol::RankAssignment group_;
  std::map<std::uint64_t, Place> places_;  // by session
  std::vector<std::uint64_t> shard_sessions_;
  // Whether any of its workers has got as far as to hold the state.
  bool has_recovered_ = false;
  bool is_running_ = false;
  // While no generation is running, these say how long the job waits, and for whom.
  Deadline join_deadline_;
  std::string missing_;
};

}  // namespace hotrow::job
