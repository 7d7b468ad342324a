// Waking a thread that sleeps takes longer than most waits within a step, and the kernel often puts
// it on a core that is busy. So such a wait first yields for a moment, which unlike spinning leaves
// the core to whoever is computing the answer.

#pragma once

#include <thread>

#include "host/base/deadline.h"

namespace hotrow {

inline constexpr std::chrono::microseconds kLinger{300};

// Returns whether is_ready() has become true within that moment.
template <class IsReady>
bool linger_until(const IsReady& is_ready) {
  for (const Clock::time_point end = Clock::now() + kLinger; !is_ready();
       std::this_thread::yield()) {
    if (Clock::now() >= end) return false;
  }
  return true;
}

// Long work in the background calls this often. Where cores are short, a thread that answers a
// request then waits for a fraction of a millisecond, and not for a whole time slice.
inline void yield_now_and_then() {
  constexpr std::chrono::microseconds kStretch{100};
  thread_local Clock::time_point last;
  if (Clock::now() - last < kStretch) return;
  std::this_thread::yield();
  last = Clock::now();
}

}  // namespace hotrow
