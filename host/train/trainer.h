#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "host/train/settings.h"
#include "hotrow/client.h"

namespace hotrow::train {

struct Report {
  // Of the whole job, and of what it had done before it was resumed.
  std::uint64_t samples = 0;
  std::uint64_t steps = 0;
  std::uint64_t resumed_samples = 0;
  std::uint64_t resumed_steps = 0;
  // Of the training epochs, reading included.
  double seconds = 0;
  // One for each Settings::log_steps steps, and one for those left at the end.
  std::vector<double> train_losses;

  std::uint64_t test_samples = 0;
  std::optional<double> test_auc;
  std::optional<double> test_logloss;
  // Of the model that generated clicks are drawn from.
  std::optional<double> best_auc;

  std::uint64_t rows = 0;
  std::uint64_t skipped_rows = 0;
  std::uint64_t refused_pushes = 0;
  std::uint64_t partly_refused_pushes = 0;
  std::uint64_t digest = 0;
  // The last one's path.
  std::string checkpoint;
  std::uint64_t failed_checkpoints = 0;

  std::string device;
  std::string transport;
  std::string collective;
};

// Asked between steps, in a job that has checkpoints.
using StopRequested = std::function<bool()>;
// Thrown once such a job has nothing left to save. Not an Error: nothing has gone wrong.
struct Stopped {};

// Runs one worker of a job from start to end. Only rank 0's report has the figures of the test and
// the tables, so shards must stay up until that rank returns.
Report run_worker(const Settings& settings, ClientOptions options,
                  StopRequested stop_requested = {});

}  // namespace hotrow::train
