// A TaskQueue runs tasks in order on a thread of its own.

#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <optional>
#include <thread>

#include "host/base/deadline.h"
#include "host/base/mutex.h"
#include "hotrow/error.h"

namespace hotrow::checkpoint {

// Once a task has thrown, or the queue is being destroyed, the rest are dropped. It is thread-safe.
class TaskQueue {
 public:
  TaskQueue();

  void post(std::function<void()> task);
  // These throw the error of a task that has failed.
  std::size_t unfinished() const;
  void wait() const { wait_for_at_most(0, kMaxTimeout); }
  // Returns whether no more than that many tasks were unfinished within the time.
  bool wait_for_at_most(std::size_t tasks, Clock::duration longest) const;

 private:
  void work(const std::stop_token& stop);

  mutable Mutex mutex_;
  mutable std::condition_variable_any changed_;
  // A task keeps its place at the front until it has ended.
  std::deque<std::function<void()>> tasks_ HOTROW_GUARDED_BY(mutex_);
  std::optional<Error> failure_ HOTROW_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace hotrow::checkpoint
