#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "host/train/job_state.h"
#include "host/train/settings.h"
#include "hotrow/client.h"
#include "hotrow/coordinator.h"

namespace hotrow::train {

struct Report : History {
  // Of the whole job, with what it had done before it was resumed.
  std::uint64_t samples = 0;
  std::uint64_t steps = 0;

  // The last, if there are test samples.
  std::optional<Evaluation> test;
  // Of the model that generated clicks are drawn from.
  std::optional<double> best_auc;

  std::uint64_t rows = 0;
  std::uint64_t skipped_rows = 0;
  std::uint64_t skipped_lines = 0;
  std::uint64_t refused_pushes = 0;
  std::uint64_t digest = 0;
  // The last one's path.
  std::string checkpoint;
  std::uint64_t failed_checkpoints = 0;

  // At the end.
  std::uint32_t workers = 1;
  std::string device;
  std::string transport;
  std::string collective;
};

// Asked between steps, in a job that has checkpoints.
using StopRequested = std::function<bool()>;
// Thrown once such a job has nothing left to save. Not an Error: nothing has gone wrong.
struct Stopped {};

// What a worker takes from one generation of its group to the next.
struct WorkerSnapshot {
  JobState state;
  // With an allreduce: the weights and Adam's moments.
  std::vector<float> dense;
};

// A worker's part in one generation of a job whose workers come and go.
struct Generation {
  // Brought up to date however the generation ends, if it got as far as `on_ready`.
  WorkerSnapshot& snapshot;
  // Empty if the job goes on from rank 0's keepsake. Otherwise why it cannot.
  std::string loss;
  // Called once this worker has the job's state.
  std::function<void()> on_ready;
  // Asked of rank 0 between steps. If so, it throws Regroup.
  std::function<bool()> has_newcomers;
  // If set, the group is this worker alone, which trains on nothing itself but hands out batches.
  Coordinator* coordinator = nullptr;
};
struct Regroup {};

// Runs one worker of a job to the end. Only rank 0's report has the figures of the test and the
// tables, so shards must stay up until that rank returns.
Report run_worker(const Settings& settings, ClientOptions options,
                  StopRequested stop_requested = {}, const Generation* generation = nullptr);

}  // namespace hotrow::train
