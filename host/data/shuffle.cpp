#include "host/data/shuffle.h"

#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "host/base/random.h"

namespace hotrow::data {
namespace {

class Shuffle final : public SampleSource {
 public:
  Shuffle(std::unique_ptr<SampleSource> source, std::uint32_t capacity, std::uint64_t seed)
      : source_(std::move(source)), capacity_(capacity), random_(seed) {}

  bool next(Sample& sample) override {
    while (buffer_.size() < capacity_ && source_->next(sample))
      buffer_.push_back(std::move(sample));
    if (buffer_.empty()) return false;
    sample = draw(buffer_);
    return true;
  }

  std::uint32_t bag_count() const override { return source_->bag_count(); }

  // The skipped samples exist, so the buffer stays full for all but the last `capacity_` of them.
  void skip(std::uint64_t count) override {
    if (count > capacity_) skip_while_full(count - capacity_);
    SampleSource::skip(std::min<std::uint64_t>(count, capacity_));
  }

 private:
  template <class T>
  T draw(std::vector<T>& buffer) {
    T& slot = buffer[random_.below(static_cast<std::uint32_t>(buffer.size()))];
    std::swap(slot, buffer.back());
    T drawn = std::move(buffer.back());
    buffer.pop_back();
    return drawn;
  }

  // Draws numbers in place of samples, and then reads only those that are still in the buffer.
  void skip_while_full(std::uint64_t count) {
    std::vector<std::uint64_t> numbers(buffer_.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    std::uint64_t end = numbers.size();
    for (; count != 0; --count) {
      while (numbers.size() < capacity_) numbers.push_back(end++);
      draw(numbers);
    }
    std::map<std::uint64_t, std::size_t> slots;
    for (std::size_t slot = 0; slot < numbers.size(); ++slot) slots[numbers[slot]] = slot;

    std::vector<Sample> held = std::exchange(buffer_, std::vector<Sample>(numbers.size()));
    std::uint64_t unread = held.size();
    for (const auto& [number, slot] : slots) {
      if (number < held.size()) {
        buffer_[slot] = std::move(held[number]);
        continue;
      }
      source_->skip(number - std::exchange(unread, number + 1));
      source_->next(buffer_[slot]);
    }
    source_->skip(end - unread);
  }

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
