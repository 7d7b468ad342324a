// A ScoringQueue scores the samples of many threads on one of its own. Requests that arrive during
// one batch share the next, so none waits for a batch to fill.

#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "host/base/mutex.h"
#include "host/inference/served_model.h"

namespace hotrow::inference {

struct Scores {
  // Each sample has a probability or an amount for each label.
  std::vector<float> values{};
  // The step of the checkpoint that scored the last sample.
  std::uint64_t step = 0;
};

class ScoringQueue {
 public:
  // Returns once the model is loaded, and throws if it cannot be. Call it once.
  void start(const ModelSource& source);

  ModelVersion version() const;
  // The samples must have the schema of a version(). Throws ModelReplaced, or
  // Timeout if they have waited for half a minute.
  Scores score(std::shared_ptr<const data::Schema> schema, data::Samples samples);

 private:
  struct Request {
    std::shared_ptr<const data::Schema> schema;
    data::Samples samples;
    // Only the queue's thread uses these three. The first counts the samples put into batches.
    std::size_t taken = 0;
    Scores scores{};
    std::promise<void> done{};
  };
  // A batch has some of the rows of each of these requests.
  struct Batch {
    std::vector<std::shared_ptr<Request>> requests;
    std::vector<data::RowRange> rows;
  };

  void run(ServedModel& served, const std::stop_token& stop);
  Batch take_batch(const ModelVersion& version);
  static void score_batch(ServedModel& served, const Batch& batch);

  std::size_t batch_size_ = 0;
  mutable Mutex mutex_;
  std::condition_variable has_work_;
  ModelVersion version_ HOTROW_GUARDED_BY(mutex_){.problem = "the model is being loaded"};
  std::deque<std::shared_ptr<Request>> waiting_ HOTROW_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace hotrow::inference
