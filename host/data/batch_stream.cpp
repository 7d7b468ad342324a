#include "host/data/batch_stream.h"

#include <span>

namespace hotrow::data {
namespace {

constexpr std::size_t kBatchesAhead = 8;

SampleBatch take_part(std::span<const Sample> global, BatchShare share) {
  const auto start = [&](std::size_t rank) { return global.size() * rank / share.world_size; };
  const auto part = global.subspan(start(share.rank), start(share.rank + 1) - start(share.rank));
  SampleBatch batch;
  batch.global_size = static_cast<std::uint32_t>(global.size());
  batch.offset = static_cast<std::uint32_t>(start(share.rank));
  batch.labels.reserve(part.size());
  batch.numeric.reserve(part.size() * kNumericFields);
  batch.keys.resize(part.size() * kCategoricalFields);
  for (std::size_t i = 0; i < part.size(); ++i) {
    batch.labels.push_back(part[i].label);
    batch.numeric.insert(batch.numeric.end(), part[i].numeric.begin(), part[i].numeric.end());
    for (std::size_t field = 0; field < kCategoricalFields; ++field) {
      batch.keys[field * part.size() + i] = part[i].keys[field];
    }
  }
  return batch;
}

}  // namespace

BatchStream::BatchStream(std::unique_ptr<SampleSource> source, BatchShare share)
    : source_(std::move(source)),
      share_(share),
      thread_([this](const std::stop_token& stop) { read_ahead(stop); }) {}

void BatchStream::read_ahead(const std::stop_token& stop) {
  std::exception_ptr error;
  try {
    std::vector<Sample> global;
    for (Sample sample;; global.clear()) {
      while (global.size() < share_.global_size && source_->next(sample)) global.push_back(sample);
      if (global.empty()) break;
      SampleBatch batch = take_part(global, share_);
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return ready_.size() < kBatchesAhead; });
      if (stop.stop_requested()) return;
      ready_.push_back(std::move(batch));
      changed_.notify_all();
    }
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  ended_ = true;
  error_ = std::move(error);
  changed_.notify_all();
}

std::optional<SampleBatch> BatchStream::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_ || !ready_.empty(); });
  if (ready_.empty()) {
    if (error_) std::rethrow_exception(error_);
    return std::nullopt;
  }
  SampleBatch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch;
}

}  // namespace hotrow::data
