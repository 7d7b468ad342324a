// This is all that a job knows of what its workers do: they take steps, and give a result.

#pragma once

#include <functional>
#include <string>

#include "hotrow/client.h"

namespace hotrow::job {

// One worker's part in one generation of the group. The defaults suit a job of one process.
struct Generation {
  // These options have the worker's rank and the shards' addresses.
  ClientOptions client;
  // The worker asks this between steps. If it says yes, the worker saves and throws Stopped.
  std::function<bool()> is_told_to_stop;
  // This is empty if the job goes on from rank 0's state, and otherwise says why it cannot.
  std::string loss = "the job has only just started";
  // The worker calls this once it has the job's state, and could pass it on.
  std::function<void()> on_ready = [] {};
  // Rank 0 asks this between steps. If it says yes, rank 0 throws Regroup.
  std::function<bool()> has_newcomers = [] { return false; };
};

// These two end a generation although nothing has gone wrong, so they are not Errors.
struct Stopped {};
struct Regroup {};

// A Work keeps its state from one generation to the next.
class Work {
 public:
  virtual ~Work() = default;

  // Works until the job is done, and on rank 0 returns its result. After an Error that blames a
  // peer it is called again, with the next generation.
  virtual std::string run(const Generation& generation) = 0;
  // Returns the steps that the job had taken when run() last ended.
  virtual std::uint64_t steps() const = 0;
  // Returns how many of those came from a checkpoint.
  virtual std::uint64_t resumed_steps() const = 0;
};

}  // namespace hotrow::job
