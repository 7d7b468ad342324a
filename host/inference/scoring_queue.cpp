#include "host/inference/scoring_queue.h"

#include "host/base/deadline.h"
#include "host/base/start_thread.h"
#include "host/base/text.h"

namespace hotrow::inference {
namespace {

constexpr Duration kUpdateInterval{50};
constexpr std::chrono::seconds kLongestWait{30};

}  // namespace

void ScoringQueue::start(const ModelSource& source) {
  batch_size_ = source.scoring.batch_size;
  std::promise<void> loading;
  std::future<void> loaded = loading.get_future();
  thread_ = start_thread(
      [this, source, loading = std::move(loading)](const std::stop_token& stop) mutable {
        std::optional<ServedModel> served;
        try {
          served.emplace(source);
          const Lock lock(mutex_);
          version_ = served->version();
        } catch (...) {
          return loading.set_exception(std::current_exception());
        }
        loading.set_value();
        run(*served, stop);
      });
  loaded.get();
}

ModelVersion ScoringQueue::version() const {
  const Lock lock(mutex_);
  return version_;
}

Scores ScoringQueue::score(std::shared_ptr<const data::Schema> schema, data::Samples samples) {
  if (samples.size() == 0) return {.step = version().step};
  const auto request = std::make_shared<Request>();
  request->schema = std::move(schema);
  request->samples = std::move(samples);
  std::future<void> done = request->done.get_future();
  {
    const Lock lock(mutex_);
    waiting_.push_back(request);
  }
  has_work_.notify_one();
  if (done.wait_for(kLongestWait) != std::future_status::ready) {
    const Lock lock(mutex_);
    std::erase(waiting_, request);
    throw Timeout("the request was not scored within " + describe(kLongestWait));
  }
  done.get();
  return std::move(request->scores);
}

void ScoringQueue::run(ServedModel& served, const std::stop_token& stop) {
  for (Deadline next_update(kUpdateInterval); !stop.stop_requested();) {
    if (next_update.passed()) {
      served.update();
      next_update = Deadline(kUpdateInterval);
    }
    const Batch batch = take_batch(served.version());
    if (batch.rows.empty()) continue;
    try {
      score_batch(served, batch);
    } catch (...) {
      const Lock lock(mutex_);
      version_ = served.version();
      for (const auto& request : batch.requests) {
        std::erase(waiting_, request);
        request->done.set_exception(std::current_exception());
      }
    }
  }
}

ScoringQueue::Batch ScoringQueue::take_batch(const ModelVersion& version) {
  Lock lock(mutex_);
  version_ = version;
  if (waiting_.empty()) has_work_.wait_for(lock, kUpdateInterval);
  Batch batch;
  for (std::size_t room = batch_size_; room != 0 && !waiting_.empty();) {
    const std::shared_ptr<Request> request = std::move(waiting_.front());
    waiting_.pop_front();
    if (request->schema != version.schema) {
      request->done.set_exception(std::make_exception_ptr(ModelReplaced()));
      continue;
    }
    const std::size_t count = std::min(room, request->samples.size() - request->taken);
    batch.rows.push_back({&request->samples, request->taken, count});
    batch.requests.push_back(request);
    room -= count;
    request->taken += count;
    // The rest of a large request goes to the back, so that small ones need not wait for it all.
    if (request->taken != request->samples.size()) waiting_.push_back(request);
  }
  return batch;
}

void ScoringQueue::score_batch(ServedModel& served, const Batch& batch) {
  const std::vector<train::Prediction> predictions = served.predict(batch.rows);
  auto next = predictions.begin();
  for (std::size_t i = 0; i < batch.rows.size(); ++i) {
    Scores& scores = batch.requests[i]->scores;
    scores.step = served.version().step;
    for (std::size_t row = 0; row < batch.rows[i].count; ++row) {
      for (const data::LabelRule& label : batch.requests[i]->schema->labels) {
        scores.values.push_back(
            static_cast<float>(train::expected_value((next++)->value, label.amount.has_value())));
      }
    }
  }
  for (const auto& request : batch.requests) {
    if (request->taken == request->samples.size()) request->done.set_value();
  }
}

}  // namespace hotrow::inference
