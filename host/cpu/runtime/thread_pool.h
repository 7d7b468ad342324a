// A ThreadPool runs the numbered tasks of a job on the calling thread and on helper threads.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "host/base/mutex.h"

namespace hotrow::cpu {

// Only one thread may call it at a time. The `threads - 1` helpers start on first use.
class ThreadPool {
 public:
  using Task = std::function<void(std::size_t index)>;

  explicit ThreadPool(unsigned threads) : threads_(threads), ranges_(threads) {}

  unsigned threads() const { return threads_; }

  // Returns whether a job of that many keys is worth waking the helpers for.
  bool would_share(std::size_t keys) const;

  // Returns when tasks 0 to count - 1 have ended, and rethrows an exception of theirs. `keys` is
  // the size of the whole job.
  void run(std::size_t count, std::size_t keys, const Task& task);

  // Frees the ThreadScratch of all its threads, and returns freed memory to the system.
  void release_scratch();

 private:
  // Each thread starts on a range of its own. Job after job it gets the same tasks, whose data is
  // still in its cache. When they run out it helps the others.
  struct alignas(64) Range {
    std::atomic<std::size_t> next = 0;
    std::size_t end = 0;
  };

  void start_helpers();
  void help(unsigned thread, const std::stop_token& stop);
  void take_tasks(unsigned thread);

  unsigned threads_;
  Mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  // These four are set under mutex_, but used without it: the first two by threads that take tasks,
  // and the atomics by threads that spin.
  const Task* task_ = nullptr;
  std::vector<Range> ranges_;
  std::atomic<std::uint64_t> job_ = 0;
  std::atomic<unsigned> busy_helpers_ = 0;
  std::exception_ptr error_ HOTROW_GUARDED_BY(mutex_);

  std::vector<std::jthread> helpers_;
};

}  // namespace hotrow::cpu
