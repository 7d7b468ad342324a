// A barrier holds each worker's Gather request until all have come, and gives each all the values.

#pragma once

#include "host/server/job_members.h"

namespace hotrow {

// The two barriers of a shard's job. The one that is `in_step` does not wait for workers that have
// pushed to the open step. Not thread-safe.
class Barriers {
 public:
  explicit Barriers(JobMembers& job) : job_(job) {}

  void arrive(Member& member, OpenRequest request);
  // Answers the workers that wait at the barrier, if none is missing.
  void finish(bool in_step);
  // Fails the member's request if it has waited too long.
  void expire(Member& member);

  // Returns whether any worker waits at the barrier.
  bool is_open(bool in_step);
  std::vector<std::uint32_t> missing(bool in_step);

 private:
  JobMembers& job_;
};

}  // namespace hotrow
