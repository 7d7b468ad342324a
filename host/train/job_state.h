// A JobState is what a job's workers know beyond what its shards hold. It passes from one
// generation of workers to the next.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/protocol/codec.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/data_messages.h"
#include "host/train/metrics.h"
#include "host/train/step_timer.h"

namespace hotrow::train {

struct Evaluation {
  std::uint64_t step = 0;
  std::uint64_t samples = 0;
  // There is one for each label.
  std::vector<Score> scores{};
};

// The mean loss of the steps since the last point, and where the job was after them.
struct LossPoint {
  std::uint64_t step = 0;
  std::uint64_t samples = 0;
  double seconds = 0;
  double loss = 0;
};

// This covers the job since it last started from nothing or from a checkpoint.
struct History {
  std::uint64_t resumed_samples = 0;
  std::uint64_t resumed_steps = 0;
  // The time spent in training epochs, reading included.
  double seconds = 0;
  // There is one loss for every Settings::log_steps steps, and one for those left at the end.
  std::vector<LossPoint> train_losses{};
  // There is one evaluation for every Settings::eval_steps steps.
  std::vector<Evaluation> evaluations{};
  std::uint64_t regroups = 0;
  // The most lines of the training files that one epoch has skipped.
  std::uint64_t skipped_in_training = 0;
  StepTimes times{};
};

struct SaveHistory {
  // The training files, as record_files() describes them.
  Metadata files{};
  std::string newest{};
  std::optional<std::uint64_t> newest_step{};
  // The last step at which a save was begun.
  std::uint64_t begun_step = 0;
  std::uint64_t failures = 0;
  double seconds_since = 0;
};

// How far the dense weights have come, in a job that uses an allreduce.
struct DenseProgress {
  // The job's steps that the weights have had, which can be ahead of its position.
  std::uint64_t steps = 0;
  // The optimizer's own count of steps, which goes on from a warm start's.
  std::uint64_t optimizer_steps = 0;
};

struct JobState {
  Position position{};
  // The position before the last step, in case a shard never got all of that step.
  Position previous{};
  // The shards' version at step 0, in a synchronous job.
  std::uint64_t first_version = 0;
  DenseProgress dense{};
  History history{};
  SaveHistory saves{};
};

// Workers send each other these, so change kChiefService with them.
using protocol::Is;
using protocol::Wire;

auto fields(Wire, Is<Position> auto& m) {
  return std::tie(m.steps, m.samples, m.epoch, m.batch, m.has_prefetched, m.place);
}
// Only the final evaluation needs its calibration, and rank 0 keeps that one to itself.
auto fields(Wire, Is<Score> auto& m) { return std::tie(m.auc, m.logloss, m.rmse); }
auto fields(Wire, Is<Evaluation> auto& m) { return std::tie(m.step, m.samples, m.scores); }
auto fields(Wire, Is<LossPoint> auto& m) { return std::tie(m.step, m.samples, m.seconds, m.loss); }
auto fields(Wire, Is<StepTimes::Total> auto& m) { return std::tie(m.seconds, m.steps); }
auto fields(Wire, Is<StepTimes> auto& m) {
  return std::apply([](auto&... parts) { return std::tie(parts...); }, m.parts);
}
auto fields(Wire, Is<History> auto& m) {
  return std::tie(m.resumed_samples, m.resumed_steps, m.seconds, m.train_losses, m.evaluations,
                  m.regroups, m.skipped_in_training, m.times);
}
auto fields(Wire, Is<SaveHistory> auto& m) {
  return std::tie(m.files, m.newest, m.newest_step, m.begun_step, m.failures, m.seconds_since);
}
auto fields(Wire, Is<DenseProgress> auto& m) { return std::tie(m.steps, m.optimizer_steps); }
auto fields(Wire, Is<JobState> auto& m) {
  return std::tie(m.position, m.previous, m.first_version, m.dense, m.history, m.saves);
}

}  // namespace hotrow::train
