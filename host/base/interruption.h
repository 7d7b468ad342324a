// Interruption lets a front end give up one thread's long waits, as Python does on Ctrl-C. Unlike a
// stop token, it leaves the client usable: what had been sent still goes ahead.

#pragma once

#include <functional>
#include <mutex>
#include <stop_token>

#include "host/base/deadline.h"
#include "host/base/mutex.h"
#include "hotrow/error.h"

namespace hotrow {

class WaitInterrupted : public Cancelled {
 public:
  WaitInterrupted() : Cancelled("the wait was interrupted") {}
};

// While it exists, this thread's waits ask `is_wanted` many times a second, perhaps under a lock.
// With an empty function they go on to their deadlines.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<bool()> is_wanted);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

 private:
  std::function<bool()> is_wanted_;
  const std::function<bool()>* outer_;
};

// Throws WaitInterrupted if this thread's scope asks for it. Call it between the slices of a wait.
void check_interruption();

// Returns when a wait next has to wake, to see whether it has been interrupted or cancelled.
Clock::time_point next_wake_time(const Deadline& deadline, const std::stop_token& cancel = {});

// A mutex that a thread may hold during a long wait. Locking it can throw WaitInterrupted.
class HOTROW_CLANG_ATTRIBUTE(capability("mutex")) InterruptibleMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::timed_mutex mutex_;
};
using InterruptibleLock = std::unique_lock<InterruptibleMutex>;

}  // namespace hotrow
