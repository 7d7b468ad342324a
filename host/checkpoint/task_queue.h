#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "hotrow/error.h"

namespace hotrow::checkpoint {

// Runs tasks in order on a thread of its own. Once one has thrown, or the queue is being destroyed,
// the rest are dropped. Thread-safe.
class TaskQueue {
 public:
  TaskQueue();

  void post(std::function<void()> task);
  // Both throw the error of a task that has failed.
  std::size_t unfinished() const;
  void wait() const;

 private:
  void work(const std::stop_token& stop);

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  // Guarded by mutex_.
  std::deque<std::function<void()>> tasks_;
  std::size_t unfinished_ = 0;
  std::optional<Error> failure_;

  std::jthread thread_;
};

}  // namespace hotrow::checkpoint
