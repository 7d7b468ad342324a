#include "host/base/interruption.h"

#include <algorithm>
#include <utility>

namespace hotrow {
namespace {

constexpr Duration kWakeInterval{20};

thread_local const std::function<bool()>* is_interruption_wanted = nullptr;

}  // namespace

InterruptionScope::InterruptionScope(std::function<bool()> is_wanted)
    : is_wanted_(std::move(is_wanted)),
      outer_(std::exchange(is_interruption_wanted, is_wanted_ ? &is_wanted_ : nullptr)) {}

InterruptionScope::~InterruptionScope() { is_interruption_wanted = outer_; }

void check_interruption() {
  if (is_interruption_wanted != nullptr && (*is_interruption_wanted)()) throw WaitInterrupted();
}

Clock::time_point next_wake_time(const Deadline& deadline, const std::stop_token& cancel) {
  if (is_interruption_wanted == nullptr && !cancel.stop_possible()) return deadline.time();
  return std::min(deadline.time(), Clock::now() + kWakeInterval);
}

void InterruptibleMutex::lock() {
  // This uses the system clock, since ThreadSanitizer does not see a lock timed by the steady one.
  while (!mutex_.try_lock_until(std::chrono::system_clock::now() + kWakeInterval))
    check_interruption();
}

}  // namespace hotrow
