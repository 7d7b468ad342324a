#include "host/train/steps/task_pass.h"

#include <algorithm>
#include <deque>
#include <map>

namespace hotrow::train {
namespace {

constexpr Duration kResultWait{50};

BatchResults results_of(const Future& task, Coordinator& coordinator) {
  coordinator.done();  // Another task's error says more than that this one was cancelled.
  return protocol::decode<BatchResults>(task.get());
}

// Any worker can start at any batch. The results are given in the batches' order.
class NumberedTasks final : public TaskPass {
 public:
  NumberedTasks(Coordinator& coordinator, BatchTask first)
      : coordinator_(coordinator), next_(std::move(first)) {}

  std::optional<BatchResults> next() override {
    constexpr std::size_t kTasksPerWorker = 4;
    while (pending_.size() <
           kTasksPerWorker * std::max<std::size_t>(1, coordinator_.worker_count())) {
      pending_.push_back(coordinator_.schedule(kBatchesFunction, protocol::encode(next_)));
      next_.first += next_.count;
    }
    if (!pending_.front().wait_for(kResultWait)) return std::nullopt;
    BatchResults results = results_of(pending_.front(), coordinator_);
    pending_.pop_front();
    return results;
  }

 private:
  Coordinator& coordinator_;
  BatchTask next_;
  std::deque<Future> pending_;
};

// Each lane has one task at a time, which goes to the worker that is already reading that lane.
class LaneTasks final : public TaskPass {
 public:
  LaneTasks(const Settings& settings, Coordinator& coordinator, BatchTask first)
      : settings_(settings),
        coordinator_(coordinator),
        source_(first.epoch ? *settings.train_data : *settings.test_data),
        shuffling_(settings.shuffling(first.epoch)),
        pattern_(std::move(first)),
        place_(pattern_.place) {
    const std::uint32_t lanes = std::max(lanes_wanted(), kLanesPerWorker * settings.first_workers);
    if (pattern_.first == 0) {
      place_ = source_.start(shuffling_, {lanes, 0, lanes});
      source_.deal_whole_batches(place_, shuffling_, lanes, settings.batch_size);
    }
    pattern_.place = {place_.order, 0, place_.groups, place_.splits};
  }

  std::optional<BatchResults> next() override {
    for (const Deadline deadline(kResultWait); !deadline.passed();) {
      schedule();
      if (pending_.empty()) return BatchResults{.reached_end = true};
      const auto is_ready = [](const auto& each) { return each.second.wait_for(Duration(0)); };
      if (const auto ready = std::ranges::find_if(pending_, is_ready); ready != pending_.end())
        return finish(ready->first);
      pending_.begin()->second.wait_for(Duration(1));
    }
    return std::nullopt;
  }

 private:
  // While a worker runs the task of one lane, that of its other is waiting.
  static constexpr std::uint32_t kLanesPerWorker = 2;

  std::uint32_t lanes_wanted() const {
    return kLanesPerWorker *
           static_cast<std::uint32_t>(std::max<std::size_t>(1, coordinator_.worker_count()));
  }

  void schedule() {
    const std::uint32_t wanted = lanes_wanted();
    const auto is_between_windows = [](const data::Lane& lane) { return lane.taken == 0; };
    // More workers need more lanes, which can be dealt once every lane has finished its window.
    if (place_.lanes.size() < wanted && pending_.empty() &&
        std::ranges::all_of(place_.lanes, is_between_windows))
      source_.deal_whole_batches(place_, shuffling_, wanted, settings_.batch_size);
    for (std::uint32_t index = 0; index < place_.lanes.size() && pending_.size() < wanted;
         ++index) {
      const data::Lane& lane = place_.lanes[index];
      const bool awaits_deal = place_.lanes.size() < wanted && is_between_windows(lane);
      if (lane.runs.empty() || awaits_deal || pending_.contains(index)) continue;
      pattern_.place.lanes = {lane};
      pending_.emplace(index,
                       coordinator_.schedule(kBatchesFunction, protocol::encode(pattern_), index));
    }
  }

  BatchResults finish(std::uint32_t index) {
    BatchResults results = results_of(pending_.extract(index).mapped(), coordinator_);
    const std::uint64_t bad_before = place_.bad_lines;
    for (FinishedBatch& batch : results.batches) {
      place_.lanes[index] = batch.after.lanes.at(0);
      place_.bad_lines = bad_before + batch.after.bad_lines;
      batch.after = place_;
    }
    if (std::exchange(results.reached_end, false)) place_.lanes[index].runs.clear();
    schedule();
    return results;
  }

  const Settings& settings_;
  Coordinator& coordinator_;
  const data::SampleSource& source_;
  data::Shuffling shuffling_;
  BatchTask pattern_;
  data::Place place_;
  std::map<std::uint32_t, Future> pending_;
};

}  // namespace

std::unique_ptr<TaskPass> make_task_pass(const Settings& settings, Coordinator& coordinator,
                                         BatchTask first) {
  if (first.place.order == data::Place::Order::kBySplit)
    return std::make_unique<LaneTasks>(settings, coordinator, std::move(first));
  return std::make_unique<NumberedTasks>(coordinator, std::move(first));
}

}  // namespace hotrow::train
