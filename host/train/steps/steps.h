// Steps gets a job's batches to its workers, either in shares or as a coordinator's tasks.

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "host/train/checkpoints/job_record.h"
#include "host/train/model_runner.h"

namespace hotrow::train {

class Steps {
 public:
  struct Step {
    std::uint32_t samples = 0;
    bool ends_epoch = false;
    data::Place after{};
  };
  // All workers alike call this now and then during a long wait. It may throw.
  using Poll = std::function<void()>;

  virtual ~Steps() = default;

  // Returns once the global batch at `position` has been trained on, or with nothing if that is
  // taking a while. Each call goes on where the last ended. Unless the tables are to be saved or
  // scored after this step, it may already pull the keys of the next.
  virtual std::optional<Step> train(const Position& position, bool is_saved_or_scored,
                                    const Poll& poll) = 0;
  // Returns the sum of the losses of all samples since the last call.
  virtual double take_loss() = 0;
  // Returns the times of the steps since the last call, on this worker or on those that it hands
  // batches to.
  virtual StepTimes take_times() = 0;
  // Returns how many pushes, of all workers, were refused as stale.
  virtual std::uint64_t refusals() = 0;
  // Returns a scorer that has had all test samples on rank 0, and none elsewhere.
  virtual Scorer score_test_samples(const Poll& poll) = 0;
  // Returns how many lines the last of those calls skipped.
  virtual std::uint64_t skipped_in_test() const = 0;

  virtual std::string device() const = 0;
  virtual std::string transport() const = 0;
  virtual std::uint32_t workers() const = 0;
};

// Every worker makes the same calls, and takes its share of each batch.
std::unique_ptr<Steps> make_shared_steps(const Settings& settings, Client& client,
                                         ModelRunner& runner, data::BatchShare share);

InvalidArgument data_ends_before(const Position& position);

}  // namespace hotrow::train
