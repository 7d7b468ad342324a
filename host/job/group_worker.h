// This is the loop by which a worker carries on when others are lost.

#pragma once

#include "host/job/membership.h"
#include "host/job/work.h"

namespace hotrow::job {

struct GroupOptions {
  // These lack the worker's place in the job, which each generation fills in.
  ClientOptions client;
  // So many generations in a row may fail without getting further or losing a worker.
  int attempts = 0;
  bool can_save = false;
  // Whether this process has been told to end.
  std::function<bool()> is_terminated;
};

// Runs the work in each generation of the group, and returns once the job has ended.
void work_in_group(Work& work, Membership& membership, const GroupOptions& options);

}  // namespace hotrow::job
