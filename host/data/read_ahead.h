// ReadAhead makes the items of several sequences on a few threads, ahead of whoever takes them.

#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "host/base/deadline.h"
#include "host/base/mutex.h"
#include "host/base/start_thread.h"

namespace hotrow::data {

// Each sequence keeps its order, so the items do not depend on the number of threads. One thread at
// a time may take them.
template <class Item>
class ReadAhead {
 public:
  // Jobs run side by side, even those of one sequence.
  using Job = std::function<Item()>;
  // Returns the job that makes the next item, or an empty one at the end. Calls do not overlap. A
  // long call should return soon once the token says to stop.
  using Sequence = std::function<Job(const std::stop_token&)>;

  // Each sequence runs up to `depth` items ahead. With no threads, take() does the work itself.
  ReadAhead(std::vector<Sequence> sequences, unsigned threads, std::size_t depth)
      : depth_(depth), sequences_(std::move(sequences)), queues_(sequences_.size()) {
    for (unsigned thread = 0; thread < threads; ++thread)
      threads_.push_back(start_thread([this](const std::stop_token& stop) { work(stop); }));
  }
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  // Returns true once take() would return at once, or false after that time.
  bool wait(std::size_t sequence, Duration patience) {
    Lock lock(mutex_);
    return has_item_.wait_for(
        lock, patience, [&]() HOTROW_REQUIRES(mutex_) { return queues_[sequence].is_ready(); });
  }

  // Returns nothing at the end, or if told to stop. An error is thrown after the items before it.
  std::optional<Item> take(std::size_t sequence = 0, const std::stop_token& stop = {}) {
    Lock lock(mutex_);
    Queue& queue = queues_[sequence];
    if (threads_.empty() && !queue.has_ended) advance(sequence, lock, stop);
    if (!has_item_.wait(lock, stop, [&] { return queue.is_ready(); }) || queue.entries.empty())
      return std::nullopt;
    Entry entry = std::move(queue.entries.front());
    queue.entries.pop_front();
    has_room_.notify_one();
    if (entry.error) std::rethrow_exception(entry.error);
    return std::move(entry.item);
  }

 private:
  struct Entry {
    std::optional<Item> item;
    std::exception_ptr error;
  };
  struct Queue {
    std::deque<Entry> entries;
    bool is_in_use = false;
    bool has_ended = false;

    bool is_ready() const {
      return entries.empty() ? has_ended : entries.front().item || entries.front().error;
    }
  };

  // Returns the sequence that is least far ahead, of those that can go on now.
  std::optional<std::size_t> choose() const HOTROW_REQUIRES(mutex_) {
    std::optional<std::size_t> best;
    for (std::size_t index = 0; index < queues_.size(); ++index) {
      const Queue& queue = queues_[index];
      const std::size_t bound = best ? queues_[*best].entries.size() : depth_;
      if (!queue.is_in_use && !queue.has_ended && queue.entries.size() < bound) best = index;
    }
    return best;
  }

  void work(const std::stop_token& stop) {
    Lock lock(mutex_);
    while (true) {
      std::optional<std::size_t> chosen;
      has_room_.wait(lock, stop,
                     [&]() HOTROW_REQUIRES(mutex_) { return (chosen = choose()).has_value(); });
      if (!chosen || stop.stop_requested()) return;
      advance(*chosen, lock, stop);
    }
  }

  void advance(std::size_t sequence, Lock<Mutex>& lock, const std::stop_token& stop)
      HOTROW_REQUIRES(mutex_) {
    Queue& queue = queues_[sequence];
    Entry made;
    const auto attempt = [&](const auto& step) {
      lock.released([&] {
        try {
          step();
        } catch (...) {
          made.error = std::current_exception();
        }
      });
    };
    Job job;
    queue.is_in_use = true;
    attempt([&] { job = sequences_[sequence](stop); });
    queue.is_in_use = false;
    queue.has_ended = !job;
    if (job || made.error) {
      // A deque keeps this entry in place while others come and go.
      Entry& entry = queue.entries.emplace_back();
      if (queue.entries.size() < depth_) has_room_.notify_one();
      if (job) attempt([&] { made.item = std::exchange(job, nullptr)(); });
      entry = std::move(made);
    }
    if (queue.is_ready()) has_item_.notify_one();
  }

  std::size_t depth_;
  std::vector<Sequence> sequences_;
  Mutex mutex_;
  std::vector<Queue> queues_ HOTROW_GUARDED_BY(mutex_);
  std::condition_variable_any has_room_, has_item_;
  std::vector<std::jthread> threads_;
};

}  // namespace hotrow::data
