#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "host/train/job_record.h"
#include "host/train/model_runner.h"

namespace hotrow::train {

// How a job's batches get to its workers.
class Steps {
 public:
  struct Step {
    std::uint32_t samples = 0;
    bool ends_epoch = false;
  };
  // Called now and then during a long wait, by all workers alike. It may throw.
  using Poll = std::function<void()>;

  virtual ~Steps() = default;

  // Returns once the global batch at `position` has been trained on, or with nothing if that is
  // taking a while. Each call goes on where the last ended.
  virtual std::optional<Step> train(const Position& position, const Poll& poll) = 0;
  // The sum over all samples since the last call.
  virtual double take_loss() = 0;
  // The pushes of all workers that were refused as stale.
  virtual std::uint64_t refusals() = 0;
  // The bad lines that have been skipped so far.
  virtual std::uint64_t skipped_lines() const = 0;
  // Of all test samples on rank 0, and elsewhere of none.
  virtual Scores score_test_samples(const Poll& poll) = 0;

  virtual std::string device() const = 0;
  virtual std::string transport() const = 0;
  virtual std::uint32_t workers() const = 0;
};

// Every worker makes the same calls, and takes its share of each batch.
std::unique_ptr<Steps> make_shared_steps(const Settings& settings, Client& client,
                                         ModelRunner& runner, data::BatchShare share);

InvalidArgument data_ends_before(const Position& position);

}  // namespace hotrow::train
