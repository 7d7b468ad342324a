#include "host/base/log.h"
#include "host/train/batch_tasks.h"
#include "host/train/job_samples.h"

namespace hotrow::train {
namespace {

// Reads on from one task to the next, and starts again only for one that lies behind.
class BatchCursor {
 public:
  explicit BatchCursor(const Settings& settings) : settings_(settings) {}

  void seek(const BatchTask& task) {
    if (batches_ == nullptr || task.epoch != epoch_ || task.first < number_) {
      auto samples = task.epoch ? epoch_samples(settings_, *task.epoch) : test_samples(settings_);
      samples->skip(task.known * settings_.batch_size);
      batches_ = std::make_unique<data::BatchStream>(std::move(samples),
                                                     data::BatchShare{settings_.batch_size});
      epoch_ = task.epoch;
      number_ = task.known;
      upcoming_ = batches_->next();
    }
    while (number_ < task.first && upcoming_) take();
  }

  // Returns null at the end of the data.
  const data::SampleBatch* upcoming() const { return upcoming_ ? &*upcoming_ : nullptr; }
  std::optional<data::SampleBatch> take() {
    if (!upcoming_) return std::nullopt;
    std::optional<data::SampleBatch> after = batches_->next();
    ++number_;
    return std::exchange(upcoming_, std::move(after));
  }

 private:
  const Settings& settings_;
  std::unique_ptr<data::BatchStream> batches_;
  std::optional<std::uint64_t> epoch_;
  std::uint64_t number_ = 0;  // of the upcoming batch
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
    BatchResults results = task.epoch ? train(task, model->runner) : test(task, model->runner);
    results.skipped_lines =
        settings_.dataset.skipped->count(task.epoch ? settings_.train_files : settings_.test_files);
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

  BatchResults train(const BatchTask& task, ModelRunner& runner) {
    const std::uint64_t repeats_before = runner.repeats();
    BatchResults results;
    training_.seek(task);
    for (std::uint32_t left = task.count; left != 0; --left) {
      const std::optional<data::SampleBatch> batch = training_.take();
      if (!batch) break;
      runner.train(*batch, settings_.prefetch && left > 1 ? training_.upcoming() : nullptr);
      results.samples.push_back(batch->size());
      results.losses.push_back(runner.take_loss());
    }
    results.reached_end = training_.upcoming() == nullptr;
    results.refusals = runner.repeats() - repeats_before;
    return results;
  }

  BatchResults test(const BatchTask& task, ModelRunner& runner) {
    BatchResults results;
    runner.dense().before_evaluation();
    testing_.seek(task);
    for (std::uint32_t left = task.count; left != 0; --left) {
      const std::optional<data::SampleBatch> batch = testing_.take();
      if (!batch) break;
      runner.predict(*batch, results.predictions);
    }
    results.reached_end = testing_.upcoming() == nullptr;
    return results;
  }

  const Settings& settings_;
  ClientOptions options_;
  Watch watch_;
  std::unique_ptr<ConnectedModel> model_;
  BatchCursor training_{settings_};
  BatchCursor testing_{settings_};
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
