#pragma once

#include "host/checkpoint/files.h"
#include "host/core/deadline.h"
#include "host/server/shard.h"
#include "host/server/variable_requests.h"

namespace hotrow {

// Which shard of a job this is, and the files that it may use.
struct ShardSite {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  checkpoint::Storage storage = checkpoint::Storage::anywhere();
};

// What saves and restores work on.
struct ShardContents {
  const ShardSite& site;
  Device& device;
  Shard& tables;
  VariableRequests& variables;
};

// Repeats `step` until it returns false, or other requests should have a turn. Returns whether it
// did return false.
template <class Step>
bool work_a_while(const Step& step) {
  for (const Deadline turn(Duration(100)); !turn.passed();) {
    if (!step()) return true;
  }
  return false;
}

}  // namespace hotrow
