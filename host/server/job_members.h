// JobMembers tracks the workers that use a shard, and what they are in the middle of. A job is over
// once all its members have disconnected or a later generation joins. The next one starts with none
// of this state, but the update rules stay, as the tables do.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "host/protocol/messages.h"
#include "host/server/precedence.h"
#include "host/shard/shard.h"
#include "transport/request.h"

namespace hotrow {

inline const char* describe(Sharding sharding) {
  return sharding == Sharding::kHash ? "hash" : "modulo";
}

// A request that has been decoded and not yet answered.
struct OpenRequest {
  protocol::Request head;
  transport::Request origin;
  // When the shard stops waiting for other workers on its behalf.
  Clock::time_point expiry;
};

// A worker's pulls whose push may still follow.
class OpenPulls {
 public:
  // The shard's version at a pull, and the time after which no push is expected for it.
  struct Pull {
    std::uint64_t version = 0;
    Clock::time_point expiry{};
  };

  const Pull& oldest() const { return oldest_; }

  void add(Pull pull) { (Clock::now() < oldest_.expiry ? latest_ : oldest_) = pull; }
  // Of several pulls, the last may have prefetched for the push after this one.
  void note_push() { oldest_ = std::exchange(latest_, {}); }

 private:
  Pull oldest_;
  Pull latest_;
};

// What the shard knows of one client. It outlasts the client's reconnections.
struct Member {
  std::uint64_t session = 0;
  JobId job = kNoJob;
  std::uint32_t rank = 0;
  Duration timeout{};
  Duration busy_timeout{};
  Clock::time_point last_heard{};
  std::optional<transport::ConnectionId> connection;

  // The titles of the variables that it has declared, and of the tables that it gave an optimizer.
  std::set<std::string> declared;

  OpenPulls pulls;
  Refusals refusals;
  // Whether it has pushed since it last paused, and to which tables.
  bool is_training = false;
  std::set<std::uint64_t> trained_tables;
  // The id of the checkpoint that it last restored, unless it has paused since.
  std::optional<std::uint64_t> restored;
  // Whether it has pushed since a job last resumed, and whether it is the client that resumed.
  bool is_in_attempt = false;
  bool has_begun_attempt = false;

  std::uint64_t last_write = 0;
  // The replies to its latest writes, by sequence number, so that a retry gets the same answer.
  std::map<std::uint64_t, transport::Reply> recent_writes;
  // Why a step that it had pushed to failed, until it has been told.
  std::optional<transport::Reply> unreported_failure;
  // Whether a push expired here that other shards may have taken.
  bool out_of_step = false;

  // Requests that wait for the step, and those behind them.
  std::deque<OpenRequest> held;
  std::optional<OpenRequest> gathering;
  // Its latest gather's round and reply, so that a retry gets the same answer.
  std::uint64_t gathers_done = 0;
  std::shared_ptr<const std::string> last_gather;
};

// The state of the step or quorum that the workers are filling.
struct Rounds {
  // The pushes to the step that is open, by rank.
  std::map<std::uint32_t, ReceivedWrite> pushes{};
  // The pushes towards a quorum, in order. They have been accepted, so they outlast their job.
  std::vector<ReceivedWrite> quorum;
  Precedence precedence{};
  // Steps and barriers do not wait for these ranks.
  std::set<std::uint32_t> paused{};
};

class JobMembers {
 public:
  JobMembers(std::uint32_t shard, std::uint32_t shard_count);

  std::uint64_t incarnation() const { return incarnation_; }
  std::uint64_t generation() const { return generation_; }
  std::uint32_t world_size() const { return world_size_; }
  // Whether a push has to wait for the other workers'.
  bool has_shared_steps() const { return world_size_ > 1 && rules_.updates == Updates::kSync; }
  // Whether this shard decides, for all of them, which pushes are too old.
  bool judges_pushes() const { return shard_ == 0 && rules_.updates == Updates::kQuorum; }
  const protocol::JobRules& rules() const { return rules_; }
  // Returns the terms for an update whose push is `age` updates old.
  UpdateTerms terms(std::uint64_t age = 0) const;

  // Throws, naming both sides, if the client does not fit this shard or job.
  void join(const protocol::Join& request, transport::ConnectionId connection);
  // Throws unless the client has the right shard, in the incarnation that it knew before if any.
  void check_place(const protocol::Join& request, std::uint64_t incarnation) const;
  void disconnect(transport::ConnectionId connection);
  // Steps and barriers no longer wait for this member, which is destroyed.
  void leave(const Member& member);

  bool has_connected_member() const;
  bool any_connected(bool Member::* flag) const;
  bool is_running(JobId job) const;

  // A trainer is a member that has pushed since a job last resumed. It is lost if it has gone
  // without leaving, or been silent too long. The silence is the shortest among those not lost.
  std::optional<Duration> silence_of_trainers() const;
  bool has_lost_trainer() const;
  // Forgets who has pushed. If their work has been undone, those that were lost cannot come back.
  void begin_attempt(Member& member, bool is_undone);

  // Whether the connection is a member's, or was until the job went on without it.
  bool has_joined(transport::ConnectionId connection) const;
  // Throws if the connection has not joined.
  Member& member_on(transport::ConnectionId connection);
  // Returns the connections of members that the job has gone on without.
  const std::set<transport::ConnectionId>& expelled() const { return expelled_; }
  // The map's key is the session.
  std::map<std::uint64_t, Member>& members() { return members_; }

  // Whether a connected member has declared that table or variable.
  bool has_declarer(const std::string& title) const;
  // Throws if a client of another job is training that table, or anything if no table is given.
  // With a world size of 1 each client is a job of its own. `action` names what is refused.
  void require_no_other_trainer(const Member& member, std::optional<std::uint64_t> table,
                                const std::string& action) const;

  // Throws if another job's client has restored a different checkpoint since the member did.
  void require_own_restore(const Member& member) const;
  void note_restore(Member& member, std::uint64_t checkpoint_id);

  // Returns the ranks that have not left, paused or arrived.
  std::vector<std::uint32_t> missing(const std::function<bool(std::uint32_t rank)>& arrived) const;
  std::vector<std::uint32_t> missing_pushes() const;

  // Gives a request that has expired more time if the `missing` ranks are alive and busy. Otherwise
  // it answers that they did not do `what`, and returns true.
  bool times_out(const Member& member, OpenRequest& request,
                 const std::vector<std::uint32_t>& missing, const char* what) const;

  // Counts the updates since the oldest pull whose push has yet to be applied.
  std::uint64_t updates_in_flight(std::uint64_t version) const;

  Rounds& rounds() { return rounds_; }

 private:
  // Returns until when all those ranks count as alive, if nothing more is heard from them. That is
  // in the past if one has gone, or if all are themselves waiting, since then none will arrive.
  Clock::time_point busy_until(const std::vector<std::uint32_t>& ranks) const;
  void check_fit(const protocol::Join& request) const;
  void admit(const protocol::Join& request);
  bool starts_new_job(const protocol::Join& request) const;
  void expel_members();
  void free_rank(std::uint32_t rank);
  void add_member(const protocol::Join& request);
  void limit_disconnected_members();

  std::uint32_t shard_;
  std::uint32_t shard_count_;
  std::uint64_t incarnation_;
  protocol::JobRules rules_;
  std::uint32_t world_size_ = 0;  // until the first client has joined
  std::uint64_t generation_ = 0;
  // The id that members share, unless each is a job of its own.
  JobId group_ = kNoJob;
  std::optional<std::uint64_t> restored_;
  std::set<transport::ConnectionId> expelled_;
  std::map<std::uint64_t, Member> members_;
  // All that is kept of the members that have been disconnected longest, in case they come back.
  struct Absent {
    std::uint64_t session;
    std::uint64_t last_write;
  };
  std::deque<Absent> absent_;
  bool has_expelled_trainer_ = false;
  std::set<std::uint32_t> ranks_left_;
  Rounds rounds_;
};

}  // namespace hotrow
