// The update rules decide when a push is applied: with every worker's push to the same step, with
// enough others to make a quorum, or at once.

#pragma once

#include "host/server/job_members.h"
#include "host/server/request_meter.h"

namespace hotrow {

// Applies one shard's writes under its job's update rule. Not thread-safe.
class UpdateRules {
 public:
  UpdateRules(Shard& shard, JobMembers& job, RequestMeter& meter)
      : shard_(shard), job_(job), meter_(meter) {}

  // Returns whether the request has to wait for a step, or for another worker's push.
  bool must_wait(const Member& member, const OpenRequest& request);
  // Keeps rows from being evicted between a worker's pull and its push. Call it for each request.
  void protect_rows(Member& member, const OpenRequest& request);
  // Takes a checked write that is not a retry, and applies it now or with its step or quorum.
  transport::Reply write(Member& member, const ReceivedWrite& write);
  // Returns the reply to a write that has been accepted, or refused as stale.
  transport::Reply result(bool accepted) const;

  // The first applies the open step if it has every push, and the second applies the pushes that
  // wait for a quorum, however few. If that fails they return the error, and every member but
  // `last_pusher` gets it with its next request.
  std::optional<transport::Reply> finish_step(const Member* last_pusher);
  std::optional<transport::Reply> finish_quorum(const Member* last_pusher);

 private:
  // Returns how many updates there have been since the push's worker last pulled.
  std::uint64_t age_of(const ReceivedWrite& push) const;
  transport::Reply push_to_step(Member& member, const ReceivedWrite& push);
  transport::Reply push_to_quorum(Member& member, const ReceivedWrite& push);
  std::optional<transport::Reply> update(std::span<const ReceivedWrite> pushes,
                                         const Member* last_pusher);

  Shard& shard_;
  JobMembers& job_;
  RequestMeter& meter_;
};

}  // namespace hotrow
