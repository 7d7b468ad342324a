#include <fmt/format.h>

#include "host/job/collectives.h"
#include "host/train/data_messages.h"
#include "host/train/steps/steps.h"

namespace hotrow::train {
namespace {

// Workers exchange predictions this often, which also keeps them within a deadline of each other.
constexpr std::uint32_t kTestBatchesPerGather = 32;

class SharedSteps final : public Steps {
 public:
  SharedSteps(const Settings& settings, Client& client, ModelRunner& runner, data::BatchShare share)
      : settings_(settings), client_(client), runner_(runner), share_(share) {}

  std::optional<Step> train(const Position& position, bool is_saved_or_scored,
                            const Poll& poll) override {
    const Clock::time_point start = Clock::now();
    std::optional<data::SampleBatch> batch = std::exchange(next_, std::nullopt);
    if (!batch) {
      batches_ = settings_.train_data->open(position.place, position.batch,
                                            pass_options(position.epoch, poll));
      batch = batches_->next();
      if (!batch) throw data_ends_before(position);
      if (position.has_prefetched) runner_.load_prefetched(*batch);
    }
    Step step{batch->global_size, false, batches_->place()};
    next_ = batches_->next();
    if (!next_) step = {batch->global_size, true, std::exchange(batches_, nullptr)->place()};
    runner_.timer().end_reading(start);
    runner_.train(*batch, next_ && (settings_.prefetch || !is_saved_or_scored) ? &*next_ : nullptr);
    return step;
  }

  double take_loss() override { return job::sum_over_workers(client_, runner_.take_loss()); }

  StepTimes take_times() override { return runner_.timer().take(); }

  std::uint64_t refusals() override { return job::sum_over_workers(client_, runner_.repeats()); }

  std::uint64_t skipped_in_test() const override { return skipped_in_test_; }

  Scorer score_test_samples(const Poll& poll) override {
    // Reads wait for no step, so the last one has to be in first.
    client_.barrier();
    runner_.dense().before_evaluation();
    const data::PassOptions options = pass_options({}, poll);
    const data::SampleSource& tests = *settings_.test_data;
    const auto batches = tests.open(tests.start(options.shuffling, share_), 0, options);
    Scorer all(settings_.dataset.schema);
    std::vector<Prediction> own;
    for (std::uint32_t count = 1;; ++count) {
      const std::optional<data::SampleBatch> batch = batches->next();
      if (batch) runner_.predict(*batch, own);
      if (batch && count % kTestBatchesPerGather != 0) continue;
      poll();
      const std::vector<Prediction> gathered =
          job::gather_values<Prediction>(client_, own, settings_.dataset.schema.labels.size());
      if (share_.rank == 0) all.add(gathered);
      skipped_in_test_ = batches->place().bad_lines;
      if (!batch) return all;
      own.clear();
    }
  }

  std::string device() const override { return client_.device(); }
  std::string transport() const override { return client_.transport(); }
  std::uint32_t workers() const override { return share_.world_size; }

 private:
  data::PassOptions pass_options(std::optional<std::uint64_t> epoch, const Poll& poll) {
    return {settings_.shuffling(epoch), share_, settings_.read_threads, runner_.batch_memory(),
            std::bind_front(&SharedSteps::exchange, this, poll)};
  }

  using Ends = std::optional<data::WindowEnds>;
  Ends exchange(const Poll& poll, const Ends& own) {
    data::WindowEnds all;
    for (const std::string& bytes : client_.all_gather(protocol::encode(own))) {
      if (bytes.empty()) throw Unavailable("a worker has left before the end of the data");
      const auto ends = protocol::decode<Ends>(bytes);
      if (!ends) {
        poll();
        return std::nullopt;
      }
      all.insert(all.end(), ends->begin(), ends->end());
    }
    return all;
  }

  const Settings& settings_;
  Client& client_;
  ModelRunner& runner_;
  data::BatchShare share_;
  std::unique_ptr<data::Pass> batches_;
  std::optional<data::SampleBatch> next_;
  std::uint64_t skipped_in_test_ = 0;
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
