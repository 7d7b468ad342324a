#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hotrow::cpu {

// Runs numbered tasks on the calling thread and `threads - 1` others, which start on first use.
// One caller at a time.
class ThreadPool {
 public:
  using Task = std::function<void(std::size_t index)>;

  explicit ThreadPool(unsigned threads) : threads_(threads) {}

  unsigned threads() const { return threads_; }

  // Returns when tasks 0 to count - 1 have ended, and rethrows an exception of theirs. `keys` is
  // the size of the whole job: a small one is not worth waking anybody for.
  void run(std::size_t count, std::size_t keys, const Task& task);

 private:
  void help(const std::stop_token& stop);
  void take_tasks();

  unsigned threads_;
  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  // Guarded by mutex_; task_ and count_ are also read freely while the reader counts as busy.
  const Task* task_ = nullptr;
  std::size_t count_ = 0;
  std::uint64_t job_ = 0;
  unsigned busy_helpers_ = 0;
  std::exception_ptr error_;

  std::atomic<std::size_t> next_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace hotrow::cpu
