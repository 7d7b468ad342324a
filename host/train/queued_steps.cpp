#include <algorithm>
#include <deque>

#include "host/train/batch_tasks.h"
#include "transport/request.h"

namespace hotrow::train {
namespace {

constexpr std::size_t kTasksPerWorker = 4;
constexpr std::uint32_t kTestSamplesPerTask = 8192;
constexpr Duration kResultWait{50};

// One pass over some data: it keeps tasks queued ahead, and gives their results in order.
class TaskPass {
 public:
  TaskPass(Coordinator& coordinator, BatchTask first, std::stop_token cancel)
      : coordinator_(coordinator), next_(std::move(first)), cancel_(std::move(cancel)) {}

  // Returns the next task's results, or nothing if they are not ready soon.
  std::optional<BatchResults> next() {
    if (cancel_.stop_requested()) throw transport::cancelled_wait("a task");
    while (pending_.size() <
           kTasksPerWorker * std::max<std::size_t>(1, coordinator_.worker_count())) {
      pending_.push_back(coordinator_.schedule(kBatchesFunction, protocol::encode(next_)));
      next_.first += next_.count;
    }
    if (!pending_.front().wait_for(kResultWait)) return std::nullopt;
    coordinator_.done();  // Another task's error says more than that this one was cancelled.
    auto results = protocol::decode<BatchResults>(pending_.front().get());
    pending_.pop_front();
    next_.known += next_.count;
    return results;
  }

 private:
  Coordinator& coordinator_;
  BatchTask next_;
  std::stop_token cancel_;
  std::deque<Future> pending_;
};

// The job's position is the end of the batches that have all been trained on. Some later ones will
// have been too.
class QueuedSteps final : public Steps {
 public:
  QueuedSteps(const Settings& settings, ClientOptions options, Coordinator& coordinator)
      : settings_(settings), options_(std::move(options)), coordinator_(coordinator) {
    coordinator_.cancel();  // An earlier generation may have left tasks behind.
  }

  std::optional<Step> train(const Position& position, const Poll& /*poll*/) override {
    if (taken_ == results_.samples.size()) {
      if (epoch_ == nullptr)
        epoch_ = start_pass(position.epoch, position.batch, settings_.task_steps);
      std::optional<BatchResults> results = epoch_->next();
      if (!results) return std::nullopt;
      if (results->samples.empty()) throw data_ends_before(position);
      results_ = *std::move(results);
      taken_ = 0;
      refusals_ += results_.refusals;
      skipped_in_training_ = std::max(skipped_in_training_, results_.skipped_lines);
      if (results_.reached_end) epoch_.reset();
    }
    loss_ += results_.losses[taken_];
    const std::uint32_t samples = results_.samples[taken_++];
    return Step{samples, results_.reached_end && taken_ == results_.samples.size()};
  }

  double take_loss() override { return std::exchange(loss_, 0); }
  std::uint64_t refusals() override { return refusals_; }
  std::uint64_t skipped_lines() const override { return skipped_in_training_ + skipped_in_test_; }

  Scores score_test_samples(const Poll& poll) override {
    const auto pass = start_pass({}, 0, std::max(1U, kTestSamplesPerTask / settings_.batch_size));
    Scores all;
    while (true) {
      poll();
      const std::optional<BatchResults> results = pass->next();
      if (!results) continue;
      for (const Prediction& prediction : results->predictions) all.add(prediction);
      if (!results->reached_end) continue;
      skipped_in_test_ = results->skipped_lines;
      results_.device = results->device;
      results_.transport = results->transport;
      return all;
    }
  }

  std::string device() const override { return results_.device; }
  std::string transport() const override { return results_.transport; }
  std::uint32_t workers() const override {
    return static_cast<std::uint32_t>(coordinator_.worker_count());
  }

 private:
  std::unique_ptr<TaskPass> start_pass(std::optional<std::uint64_t> epoch, std::uint64_t first,
                                       std::uint32_t batches_each) {
    return std::make_unique<TaskPass>(
        coordinator_,
        BatchTask{options_.generation, options_.servers, epoch, first, first, batches_each},
        options_.cancel);
  }

  const Settings& settings_;
  ClientOptions options_;
  Coordinator& coordinator_;
  std::unique_ptr<TaskPass> epoch_;
  // The last task's results, and how many of its batches have been passed on.
  BatchResults results_;
  std::size_t taken_ = 0;
  double loss_ = 0;
  std::uint64_t refusals_ = 0;
  // Whoever ends a pass has read all of its lines.
  std::uint64_t skipped_in_training_ = 0;
  std::uint64_t skipped_in_test_ = 0;
};

}  // namespace

std::unique_ptr<Steps> make_queued_steps(const Settings& settings, const ClientOptions& options,
                                         Coordinator& coordinator) {
  return std::make_unique<QueuedSteps>(settings, options, coordinator);
}

}  // namespace hotrow::train
