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
  // Of its first sample, within the global batch.
  std::uint32_t offset = 0;
  std::vector<float> labels;
  std::vector<float> numeric;  // sample after sample
  // Field after field: one for each sample, and then those of the bags.
  std::vector<Key> keys;
  // For each of the bags' keys.
  std::vector<float> weights;
  // For each field of bags, size() + 1 places among its own keys.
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

// Cuts a source into batches on a thread of its own, a few ahead of the reader. Workers with equal
// sources see the same global batches, however many they are.
class BatchStream {
 public:
  BatchStream(std::unique_ptr<SampleSource> source, BatchShare share);

  // Nothing at the end. An error of the source comes after the batches before it.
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
