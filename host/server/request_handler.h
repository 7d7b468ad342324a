// The RequestHandler decodes each request, checks that its sender may make it, and passes it to the
// shard, the update rules or the barriers. It holds those that have to wait, and answers a retry as
// it did the first try. It is not thread-safe.

#pragma once

#include <cstdint>

#include "host/server/attempt.h"
#include "host/server/barriers.h"
#include "host/server/followed.h"
#include "host/server/hot_keys.h"
#include "host/server/update_rules.h"

namespace hotrow {

class RequestHandler {
 public:
  // A shard that follows a series has only readers.
  explicit RequestHandler(Shard& shard, const Followed* followed = nullptr)
      : shard_(shard),
        followed_(followed),
        job_(shard.site().index, shard.site().count),
        attempt_(shard) {}

  // Answers now or later. No request can make it throw. It may hold a pull until the next call of
  // any kind, so that pulls which have come together are served together.
  void receive(const transport::Request& request);
  // Finishes the step and the barriers if it can, and runs the requests that were held.
  void make_progress();
  void disconnect(transport::ConnectionId connection);

  // Fails the requests that have waited too long, and returns when the next one will have.
  Clock::time_point expire();

  // Saves as Server::save_and_stop describes. Call it once no more requests will come.
  void save_at_end();

  // Returns whether a job with ClientOptions::is_trial has ended, so the shard should be replaced.
  bool has_finished_trial() const { return is_trial_ && !job_.has_connected_member(); }

 private:
  protocol::JoinReply join(const protocol::Join& request, transport::ConnectionId connection);
  protocol::JoinReply reply_to_join(std::uint64_t incarnation);
  // A read-only client is no member, and leaves no trace but in the counts of requests.
  void answer_reader(const protocol::Request& head, const transport::Request& request);
  // Returns a sender that is no member.
  Sender anybody();
  void check_trial(const protocol::Join& request);
  void unlock_series_of_ended_jobs();
  void rename_shards(std::uint64_t id);
  std::uint64_t shards_id_at_last_write();
  protocol::ShardStatus status(protocol::Status request);
  Sender sender_of(const Member& member, const OpenRequest& request);
  void run(Member& member, OpenRequest request);
  transport::Reply answer(Member& member, const OpenRequest& request);
  protocol::AttemptReview review_attempt(const protocol::ReviewAttempt& request);
  std::uint64_t begin_attempt(Member& member, const protocol::BeginAttempt& request);
  // Throws if the member would go on from an earlier attempt's training, or another's restore.
  void require_own_state(const Member& member);
  // Throws if the request would undo what another job is doing, or save what must not be kept.
  void require_no_conflict(const Member& member, const protocol::Request& head);
  transport::Reply write(Member& member, const ReceivedWrite& write);

  bool run_held();
  // Runs the request at the front of each member's queue, which must be a pull that inserts.
  void run_pulls(std::vector<Member*> members);
  void expire_held(Member& member);

  Shard& shard_;
  const Followed* followed_;
  HotKeys hot_keys_;
  RequestMeter meter_;
  JobMembers job_;
  Attempt attempt_;
  UpdateRules rules_{shard_, job_, meter_};
  Barriers barriers_{job_};
  bool is_trial_ = false;
  // The id from protocol::NameShards, by which shards that save with no client find each other.
  std::uint64_t shards_id_ = job_.incarnation();
  std::uint64_t earlier_shards_id_ = shards_id_;
  std::uint64_t changes_at_renaming_ = 0;
};

}  // namespace hotrow
