#include <fmt/format.h>

#include "host/job/collectives.h"
#include "host/train/job_samples.h"
#include "host/train/steps.h"

namespace hotrow::train {
namespace {

// Workers exchange predictions this often, which also keeps them within a deadline of each other.
constexpr std::uint32_t kTestBatchesPerGather = 32;
// For that reason too, they meet this often while a resumed job skips samples.
constexpr std::uint64_t kSkippedPerBarrier = 1 << 20;

class SharedSteps final : public Steps {
 public:
  SharedSteps(const Settings& settings, Client& client, ModelRunner& runner, data::BatchShare share)
      : settings_(settings), client_(client), runner_(runner), share_(share) {}

  std::optional<Step> train(const Position& position, const Poll& poll) override {
    std::optional<data::SampleBatch> batch = std::exchange(next_, std::nullopt);
    if (!batch) {
      batches_ = std::make_unique<data::BatchStream>(rest_of_epoch(position, poll), share_);
      batch = batches_->next();
      if (!batch) throw data_ends_before(position);
      if (position.has_prefetched) runner_.load_prefetched(*batch);
    }
    next_ = batches_->next();
    runner_.train(*batch, settings_.prefetch && next_ ? &*next_ : nullptr);
    return Step{batch->global_size, !next_};
  }

  double take_loss() override { return job::sum_over_workers(client_, runner_.take_loss()); }

  std::uint64_t refusals() override { return job::sum_over_workers(client_, runner_.repeats()); }

  std::uint64_t skipped_lines() const override {
    const data::SkippedLines& skipped = *settings_.dataset.skipped;
    return skipped.count(settings_.train_files) + skipped.count(settings_.test_files);
  }

  Scores score_test_samples(const Poll& poll) override {
    // Reads wait for no step, so the last one has to be in first.
    client_.barrier();
    runner_.dense().before_evaluation();
    data::BatchStream batches(test_samples(settings_), share_);
    Scores all;
    std::vector<Prediction> own;
    for (std::uint32_t count = 1;; ++count) {
      const std::optional<data::SampleBatch> batch = batches.next();
      if (batch) runner_.predict(*batch, own);
      if (batch && count % kTestBatchesPerGather != 0) continue;
      poll();
      const std::vector<Prediction> gathered = job::gather_values<Prediction>(client_, own);
      for (std::size_t i = 0; share_.rank == 0 && i < gathered.size(); ++i) all.add(gathered[i]);
      if (!batch) return all;
      own.clear();
    }
  }

  std::string device() const override { return client_.device(); }
  std::string transport() const override { return client_.transport(); }
  std::uint32_t workers() const override { return share_.world_size; }

 private:
  std::unique_ptr<data::SampleSource> rest_of_epoch(const Position& position, const Poll& poll) {
    auto samples = epoch_samples(settings_, position.epoch);
    for (std::uint64_t left = position.batch * settings_.batch_size; left != 0;) {
      const std::uint64_t count = std::min(left, kSkippedPerBarrier);
      samples->skip(count);
      left -= count;
      poll();
      client_.barrier();
    }
    return samples;
  }

  const Settings& settings_;
  Client& client_;
  ModelRunner& runner_;
  data::BatchShare share_;
  std::unique_ptr<data::BatchStream> batches_;
  std::optional<data::SampleBatch> next_;
};

}  // namespace

InvalidArgument data_ends_before(const Position& position) {
  return InvalidArgument(
      fmt::format("the data ends before batch {} of an epoch", position.batch + 1));
}

std::unique_ptr<Steps> make_shared_steps(const Settings& settings, Client& client,
                                         ModelRunner& runner, data::BatchShare share) {
  return std::make_unique<SharedSteps>(settings, client, runner, share);
}

}  // namespace hotrow::train
