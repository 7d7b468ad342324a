// BackgroundFrees runs frees that may wait for all work on a GPU, on a thread of its own. That work
// may be an NCCL kernel whose peer is waiting for the thread that let go of the memory.

#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "host/base/mutex.h"

namespace hotrow::gpu {

// Thread-safe. Destroying it waits for the frees that are left.
class BackgroundFrees {
 public:
  explicit BackgroundFrees(int ordinal) : ordinal_(ordinal) {}

  // `free` runs with the device current, and must not throw.
  void add(std::function<void()> free) noexcept;

 private:
  void run(const std::stop_token& stop);

  int ordinal_;
  Mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> frees_ HOTROW_GUARDED_BY(mutex_);
  // It starts with the first free.
  std::jthread thread_;
};

}  // namespace hotrow::gpu
