#include <list>

#include "host/base/log.h"
#include "host/train/steps/batch_tasks.h"

namespace hotrow::train {
namespace {

// A worker usually has two lanes to itself, and keeps its readers for them from task to task.
constexpr std::size_t kKeptCursors = 4;

// Reads on from one task to the next, one batch ahead.
class BatchCursor {
 public:
  BatchCursor(const Settings& settings, const BatchTask& task, BufferPool::Allocate memory)
      : epoch_(task.epoch), place_(task.place), number_(task.first) {
    const data::SampleSource& source = task.epoch ? *settings.train_data : *settings.test_data;
    batches_ = source.open(task.place, task.first,
                           {settings.shuffling(task.epoch),
                            {settings.batch_size},
                            settings.read_threads,
                            std::move(memory)});
    upcoming_ = batches_->next();
  }

  // Returns false if a new cursor is the way to get there.
  bool move_to(const BatchTask& task) {
    if (task.epoch != epoch_ || task.place.order != place_.order) return false;
    if (place_.order == data::Place::Order::kBySplit)
      return task.place.groups == place_.groups && task.place.lanes == place_.lanes;
    // The order of format 1 cannot be entered in the middle.
    while (place_.order == data::Place::Order::kFormatOne && number_ < task.first && upcoming_)
      take();
    return number_ == task.first || (number_ < task.first && !upcoming_);
  }

  // Returns null at the end of the data.
  const data::SampleBatch* upcoming() const { return upcoming_ ? &*upcoming_ : nullptr; }
  std::optional<data::SampleBatch> take() {
    if (!upcoming_) return std::nullopt;
    place_ = batches_->place();
    std::optional<data::SampleBatch> after = batches_->next();
    if (!after) place_ = batches_->place();
    ++number_;
    return std::exchange(upcoming_, std::move(after));
  }

  // This is the place after the batch that was last taken.
  const data::Place& place() const { return place_; }
  bool has_ended_window() const { return !place_.lanes.empty() && place_.lanes.front().taken == 0; }

 private:
  std::optional<std::uint64_t> epoch_;
  std::unique_ptr<data::Pass> batches_;
  data::Place place_;
  std::uint64_t number_;  // of the upcoming batch
  std::optional<data::SampleBatch> upcoming_;
};

class BatchWorker {
 public:
  using Watch = std::function<std::stop_token(std::uint64_t)>;

  BatchWorker(const Settings& settings, ClientOptions options, Watch watch)
      : settings_(settings), options_(std::move(options)), watch_(std::move(watch)) {
    options_.rank = 0;
    options_.world_size = 1;
    options_.reduction = Reduction::kSum;
  }

  BatchResults run(const BatchTask& task) {
    // Only a task that succeeds leaves its client for the next.
    std::unique_ptr<ConnectedModel> model = std::move(model_);
    if (model == nullptr || task.generation != options_.generation ||
        options_.cancel.stop_requested()) {
      options_.generation = task.generation;
      options_.servers = task.servers;
      options_.cancel = watch_(task.generation);
      model.reset();
      model = std::make_unique<ConnectedModel>(settings_, options_);
    }
    BatchResults results = work_through(task, model->runner);
    results.device = model->client.device();
    results.transport = model->client.transport();
    model_ = std::move(model);
    return results;
  }

 private:
  struct ConnectedModel {
    ConnectedModel(const Settings& settings, const ClientOptions& options)
        : client(options), runner(settings, client, options, settings.batch_size) {}
    ConnectedModel(const ConnectedModel&) = delete;
    ConnectedModel& operator=(const ConnectedModel&) = delete;
    ~ConnectedModel() {
      try {
        client.close();
      } catch (const Error& error) {
        log_debug(error.what());  // Nobody waits for this worker.
      }
    }

    Client client;
    ModelRunner runner;
  };

  BatchResults work_through(const BatchTask& task, ModelRunner& runner) {
    // Only a task that succeeds leaves its cursor for the next.
    BatchCursor cursor = take_cursor(task, runner);
    const std::uint64_t repeats_before = runner.repeats();
    const std::uint64_t bad_before = cursor.place().bad_lines;
    if (!task.epoch) runner.dense().before_evaluation();
    BatchResults results;
    for (Clock::time_point start = Clock::now();
         const std::optional<data::SampleBatch> batch = cursor.take(); start = Clock::now()) {
      FinishedBatch& finished =
          results.batches.emplace_back(FinishedBatch{batch->size(), 0, cursor.place()});
      if (!finished.after.lanes.empty()) finished.after.bad_lines -= bad_before;
      const bool is_last = results.batches.size() == task.count || cursor.has_ended_window();
      if (task.epoch) {
        runner.timer().end_reading(start);
        runner.train(*batch, settings_.prefetch && !is_last ? cursor.upcoming() : nullptr);
        finished.loss = runner.take_loss();
      } else {
        runner.predict(*batch, results.predictions);
      }
      if (is_last) break;
    }
    results.reached_end = cursor.upcoming() == nullptr;
    results.times = runner.timer().take();
    results.refusals = runner.repeats() - repeats_before;
    // A pass by row starts anywhere at no cost, and a lane that has ended is not asked for again.
    if (cursor.place().order == data::Place::Order::kFormatOne ||
        (cursor.place().order == data::Place::Order::kBySplit && !results.reached_end))
      cursors_.push_front(std::move(cursor));
    if (cursors_.size() > kKeptCursors) cursors_.pop_back();
    return results;
  }

  BatchCursor take_cursor(const BatchTask& task, const ModelRunner& runner) {
    for (auto kept = cursors_.begin(); kept != cursors_.end(); ++kept) {
      if (!kept->move_to(task)) continue;
      BatchCursor cursor = std::move(*kept);
      cursors_.erase(kept);
      return cursor;
    }
    return {settings_, task, runner.batch_memory()};
  }

  const Settings& settings_;
  ClientOptions options_;
  Watch watch_;
  std::unique_ptr<ConnectedModel> model_;
  // The most recently used comes first.
  std::list<BatchCursor> cursors_;
};

}  // namespace

Functions batch_functions(const Settings& settings, const ClientOptions& options,
                          const std::function<std::stop_token(std::uint64_t generation)>& watch) {
  Functions functions;
  const PerWorker<BatchWorker> worker = functions.per_worker(
      [&settings, options, watch] { return BatchWorker(settings, options, watch); });
  functions.define(kBatchesFunction, [worker](const std::string& task) {
    return protocol::encode(worker->run(protocol::decode<BatchTask>(task)));
  });
  return functions;
}

}  // namespace hotrow::train
