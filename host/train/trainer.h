// This header has the training loop, as the work of a job, and the report that it ends with.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "host/job/work.h"
#include "host/train/job_state.h"
#include "host/train/settings.h"
#include "hotrow/coordinator.h"

namespace hotrow::train {

struct TableRows {
  std::string name;
  std::uint64_t rows = 0;
};

struct Report : History {
  // Only rank 0's report has the scores, the rows and the digest.
  bool is_complete = false;
  // These count the whole job, with what it had done before it was resumed.
  std::uint64_t samples = 0;
  std::uint64_t steps = 0;

  // The final evaluation, if there are test samples.
  std::optional<Evaluation> test;
  // The test AUC of the model that generated clicks are drawn from.
  std::optional<double> best_auc;

  std::vector<TableRows> tables;
  std::uint64_t rows = 0;
  std::uint64_t skipped_rows = 0;
  std::uint64_t skipped_lines = 0;
  std::uint64_t refused_pushes = 0;
  std::uint64_t digest = 0;
  // The path of the last checkpoint.
  std::string checkpoint;
  std::uint64_t failed_checkpoints = 0;

  // These describe the job as it was at the end.
  std::uint32_t workers = 1;
  std::string device;
  std::string transport;
  std::string collective;

  double samples_per_second() const {
    return seconds > 0 ? static_cast<double>(samples - resumed_samples) / seconds : 0;
  }
};

// Turns a job's report into the result that its chief prints.
using Describe = std::function<std::string(const Report&)>;

// Returns the work of one training worker. With a `coordinator`, the worker trains on nothing
// itself, and hands out the batches. The settings and the coordinator must outlive the result.
std::unique_ptr<job::Work> make_training(const Settings& settings, Describe describe,
                                         Coordinator* coordinator = nullptr);

}  // namespace hotrow::train
