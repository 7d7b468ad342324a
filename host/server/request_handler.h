#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "host/server/attempt.h"
#include "host/server/job_members.h"
#include "host/server/request_meter.h"
#include "host/shard/shard.h"

namespace hotrow {

// Decides when each request runs: the update rules, barriers, retries and the deadlines of waits
// on other workers. Not thread-safe.
class RequestHandler {
 public:
  explicit RequestHandler(Shard& shard)
      : shard_(shard), job_(shard.site().index, shard.site().count), attempt_(shard) {}

  // Answers now or later. No request can make it throw.
  void handle(const transport::Request& request);
  void disconnect(transport::ConnectionId connection);

  // Fails the requests that have waited too long, and returns when the next one will have.
  Clock::time_point expire();

  // As Server::save_and_stop, once no more requests will come.
  void save_at_end();

  // Whether a job that is to leave no trace has ended, so that the shard should be replaced.
  bool has_finished_trial() const { return is_trial_ && !job_.has_connected_member(); }

 private:
  protocol::JoinReply join(const protocol::Join& request, transport::ConnectionId connection);
  void check_trial(const protocol::Join& request);
  // Unlocks the series of the jobs that have ended.
  void note_departure();
  void rename_shards(std::uint64_t id);
  // The name that the shards had when this one was last written to.
  std::uint64_t id_of_writers();
  protocol::ShardStatus status();
  // In updates since its worker last pulled.
  std::uint64_t age_of(const ReceivedWrite& push) const;
  bool must_wait(const Member& member, const OpenRequest& request);
  void run(Member& member, OpenRequest request);
  void protect_rows(Member& member, const OpenRequest& request);
  transport::Reply answer(Member& member, const OpenRequest& request);
  protocol::AttemptReview review_attempt(const protocol::ReviewAttempt& request);
  std::uint64_t begin_attempt(Member& member, const protocol::BeginAttempt& request);
  // Throws if the member would go on from an earlier attempt's training, or another's restore.
  void require_own_state(const Member& member);
  // Throws if the request would undo what another job is doing, or save what must not be kept.
  void require_no_harm(const Member& member, const protocol::Request& head);
  transport::Reply write(Member& member, const ReceivedWrite& write);
  transport::Reply result(bool accepted) const;
  transport::Reply push_alone(Member& member, const ReceivedWrite& push);
  // Applies the pushes that wait for a quorum, however few. Returns the error, if that failed.
  std::optional<transport::Reply> finish_quorum(const Member* last_pusher);
  transport::Reply contribute(Member& member, const ReceivedWrite& push);
  void gather(Member& member, OpenRequest request);

  void make_progress();
  bool run_held();
  // The error, if the update failed.
  std::optional<transport::Reply> finish_step(const Member* last_pusher);
  std::optional<transport::Reply> update(std::span<const ReceivedWrite> pushes,
                                         const Member* last_pusher);
  void finish_gather(bool in_step);

  // Gives a request that has expired more time, if the `missing` ranks are alive and busy.
  bool extend(const Member& member, OpenRequest& request,
              const std::vector<std::uint32_t>& missing) const;
  void expire_gather(Member& member);
  void expire_held(Member& member);

  bool is_any_gathering(bool in_step);
  std::vector<std::uint32_t> missing_pushes();
  std::vector<std::uint32_t> missing_from_gather(bool in_step);

  Shard& shard_;
  RequestMeter meter_;
  JobMembers job_;
  Attempt attempt_;
  bool is_trial_ = false;
  // As in protocol::NameShards.
  std::uint64_t shards_id_ = job_.incarnation();
  std::uint64_t earlier_shards_id_ = shards_id_;
  std::uint64_t changes_at_renaming_ = 0;
};

}  // namespace hotrow
