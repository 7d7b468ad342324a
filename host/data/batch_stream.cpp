#include "host/data/batch_stream.h"

#include <numeric>
#include <span>
#include <utility>

#include "host/base/start_thread.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kBatchesAhead = 8;

void add_bags(std::span<const Sample> samples, std::size_t bag_count, SampleBatch& batch) {
  const std::size_t stride = samples.size() + 1;
  batch.offsets.resize(bag_count * stride);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    for (const BagItem& item : samples[i].items) ++batch.offsets[item.bag * stride + i + 1];
  }
  std::vector<std::size_t> next(bag_count);
  std::size_t total = 0;
  for (std::size_t bag = 0; bag < bag_count; ++bag) {
    const std::span own = std::span(batch.offsets).subspan(bag * stride, stride);
    std::partial_sum(own.begin(), own.end(), own.begin());
    next[bag] = std::exchange(total, total + static_cast<std::size_t>(own.back()));
  }
  const std::size_t first = batch.keys.size();
  batch.keys.resize(first + total);
  batch.weights.resize(total);
  for (const Sample& sample : samples) {
    for (const BagItem& item : sample.items) {
      batch.weights[next[item.bag]] = item.weight;
      batch.keys[first + next[item.bag]++] = item.key;
    }
  }
}

SampleBatch take_part(std::span<const Sample> global, BatchShare share, std::size_t bag_count) {
  const auto start = [&](std::size_t rank) { return global.size() * rank / share.world_size; };
  const auto part = global.subspan(start(share.rank), start(share.rank + 1) - start(share.rank));
  SampleBatch batch;
  batch.global_size = static_cast<std::uint32_t>(global.size());
  batch.offset = static_cast<std::uint32_t>(start(share.rank));
  batch.labels.reserve(part.size());
  batch.numeric.reserve(part.size() * global.front().numeric.size());
  const std::size_t fields = global.front().keys.size();
  batch.keys.resize(part.size() * fields);
  for (std::size_t i = 0; i < part.size(); ++i) {
    batch.labels.push_back(part[i].label);
    batch.numeric.insert(batch.numeric.end(), part[i].numeric.begin(), part[i].numeric.end());
    for (std::size_t field = 0; field < fields; ++field) {
      batch.keys[field * part.size() + i] = part[i].keys[field];
    }
  }
  add_bags(part, bag_count, batch);
  return batch;
}

}  // namespace

BatchStream::BatchStream(std::unique_ptr<SampleSource> source, BatchShare share)
    : source_(std::move(source)),
      share_(share),
      thread_(start_thread([this](const std::stop_token& stop) { read_ahead(stop); })) {}

void BatchStream::read_ahead(const std::stop_token& stop) {
  std::exception_ptr error;
  try {
    std::vector<Sample> global(share_.global_size);
    while (true) {
      std::size_t count = 0;
      while (count < global.size() && source_->next(global[count])) ++count;
      if (count == 0) break;
      SampleBatch batch = take_part(std::span(global).first(count), share_, source_->bag_count());
      Lock lock(mutex_);
      changed_.wait(lock, stop,
                    [&]() HOTROW_REQUIRES(mutex_) { return ready_.size() < kBatchesAhead; });
      if (stop.stop_requested()) return;
      ready_.push_back(std::move(batch));
      changed_.notify_all();
    }
  } catch (...) {
    error = std::current_exception();
  }
  const Lock lock(mutex_);
  ended_ = true;
  error_ = std::move(error);
  changed_.notify_all();
}

std::optional<SampleBatch> BatchStream::next() {
  Lock lock(mutex_);
  changed_.wait(lock, [&]() HOTROW_REQUIRES(mutex_) { return ended_ || !ready_.empty(); });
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
