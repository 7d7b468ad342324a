#include "host/data/shuffle.h"

#include <vector>

#include "host/core/random.h"

namespace hotrow::data {
namespace {

class Shuffle final : public SampleSource {
 public:
  Shuffle(std::unique_ptr<SampleSource> source, std::uint32_t capacity, std::uint64_t seed)
      : source_(std::move(source)), capacity_(capacity), random_(seed) {}

  bool next(Sample& sample) override {
    while (buffer_.size() < capacity_ && source_->next(sample)) buffer_.push_back(sample);
    if (buffer_.empty()) return false;
    Sample& drawn = buffer_[random_.below(static_cast<std::uint32_t>(buffer_.size()))];
    sample = drawn;
    drawn = buffer_.back();
    buffer_.pop_back();
    return true;
  }

 private:
  std::unique_ptr<SampleSource> source_;
  std::uint32_t capacity_;
  Random random_;
  std::vector<Sample> buffer_;
};

}  // namespace

std::unique_ptr<SampleSource> shuffle(std::unique_ptr<SampleSource> source, std::uint32_t capacity,
                                      std::uint64_t seed) {
  return std::make_unique<Shuffle>(std::move(source), capacity, seed);
}

}  // namespace hotrow::data
