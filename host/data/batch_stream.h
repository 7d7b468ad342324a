// A BatchStream cuts a source into batches on a thread of its own, a few ahead of the reader.

#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "host/base/mutex.h"
#include "host/data/sample.h"

namespace hotrow::data {

// One worker's part of a global batch. It can be empty when the global batch is the last.
struct SampleBatch {
  std::uint32_t global_size = 0;
  // The position of this part's first sample within the global batch.
  std::uint32_t offset = 0;
  std::vector<float> labels;
  std::vector<float> numeric;  // sample after sample
  // The keys lie field after field. Fields with one key for each sample come first, then bags.
  std::vector<Key> keys;
  // There is one weight for each key of a bag.
  std::vector<float> weights;
  // Each field of bags has size() + 1 offsets, which count from its own first key.
  std::vector<std::int64_t> offsets;

  std::uint32_t size() const { return static_cast<std::uint32_t>(labels.size()); }
};

// Which part of each global batch a worker takes.
struct BatchShare {
  std::uint32_t global_size = 1;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 1;

  std::uint32_t largest_part() const { return (global_size + world_size - 1) / world_size; }
};

// Workers with equal sources see the same global batches, however many workers there are.
class BatchStream {
 public:
  BatchStream(std::unique_ptr<SampleSource> source, BatchShare share);

  // Returns nothing at the end. An error of the source is thrown after the batches before it.
  std::optional<SampleBatch> next();

 private:
  void read_ahead(const std::stop_token& stop);

  std::unique_ptr<SampleSource> source_;
  BatchShare share_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<SampleBatch> ready_ HOTROW_GUARDED_BY(mutex_);
  bool ended_ HOTROW_GUARDED_BY(mutex_) = false;
  std::exception_ptr error_ HOTROW_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace hotrow::data
