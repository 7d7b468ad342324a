#include <algorithm>
#include <deque>

#include "host/train/steps/task_pass.h"
#include "transport/request.h"

namespace hotrow::train {
namespace {

constexpr std::uint32_t kTestSamplesPerTask = 8192;

// The job's position is the end of the batches that have all been trained on. Some later ones will
// have been too.
class QueuedSteps final : public Steps {
 public:
  QueuedSteps(const Settings& settings, ClientOptions options, Coordinator& coordinator)
      : settings_(settings), options_(std::move(options)), coordinator_(coordinator) {
    coordinator_.cancel();  // An earlier generation may have left tasks behind.
  }

  std::optional<Step> train(const Position& position, bool /*is_saved_or_scored*/,
                            const Poll& /*poll*/) override {
    if (epoch_ == nullptr && finished_.empty())
      epoch_ = start_pass(position.epoch, position.place, position.batch, settings_.task_steps);
    // Only what follows a batch shows whether it ends the epoch.
    while (epoch_ != nullptr && finished_.size() < 2) {
      const std::optional<BatchResults> results = next_of(*epoch_);
      if (!results) return std::nullopt;
      finished_.insert(finished_.end(), results->batches.begin(), results->batches.end());
      if (results->reached_end) epoch_.reset();
    }
    if (finished_.empty()) throw data_ends_before(position);
    FinishedBatch batch = std::move(finished_.front());
    finished_.pop_front();
    loss_ += batch.loss;
    return Step{batch.samples, finished_.empty(), std::move(batch.after)};
  }

  double take_loss() override { return std::exchange(loss_, 0); }
  StepTimes take_times() override { return std::exchange(times_, {}); }
  std::uint64_t refusals() override { return refusals_; }
  std::uint64_t skipped_in_test() const override { return skipped_in_test_; }

  Scorer score_test_samples(const Poll& poll) override {
    const auto pass = start_pass({}, settings_.test_data->start(settings_.shuffling({}), {}), 0,
                                 std::max(1U, kTestSamplesPerTask / settings_.batch_size));
    Scorer all(settings_.dataset.schema);
    while (true) {
      poll();
      const std::optional<BatchResults> results = next_of(*pass);
      if (!results) continue;
      all.add(results->predictions);
      if (!results->batches.empty()) skipped_in_test_ = results->batches.back().after.bad_lines;
      if (results->reached_end) return all;
    }
  }

  std::string device() const override { return device_; }
  std::string transport() const override { return transport_; }
  std::uint32_t workers() const override {
    return static_cast<std::uint32_t>(coordinator_.worker_count());
  }

 private:
  std::unique_ptr<TaskPass> start_pass(std::optional<std::uint64_t> epoch, const data::Place& place,
                                       std::uint64_t first, std::uint32_t batches_each) {
    return make_task_pass(
        settings_, coordinator_,
        {options_.generation, options_.servers, epoch, place, first, batches_each});
  }

  std::optional<BatchResults> next_of(TaskPass& pass) {
    if (options_.cancel.stop_requested()) throw transport::cancelled_wait("a task");
    std::optional<BatchResults> results = pass.next();
    if (!results || results->device.empty()) return results;
    times_.add(results->times);
    refusals_ += results->refusals;
    device_ = results->device;
    transport_ = results->transport;
    return results;
  }

  const Settings& settings_;
  ClientOptions options_;
  Coordinator& coordinator_;
  std::unique_ptr<TaskPass> epoch_;
  // These have been trained on, and are yet to be passed on as steps.
  std::deque<FinishedBatch> finished_;
  double loss_ = 0;
  StepTimes times_;
  std::uint64_t refusals_ = 0;
  std::uint64_t skipped_in_test_ = 0;
  std::string device_, transport_;
};

}  // namespace

std::unique_ptr<Steps> make_queued_steps(const Settings& settings, const ClientOptions& options,
                                         Coordinator& coordinator) {
  return std::make_unique<QueuedSteps>(settings, options, coordinator);
}

}  // namespace hotrow::train
