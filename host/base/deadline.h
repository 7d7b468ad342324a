// A Deadline is the end of a wait that starts now. All waits use the clock that is named here.

#pragma once

#include <chrono>
#include <string>

namespace hotrow {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// The longest timeout, far inside what the clock can add.
inline constexpr Duration kMaxTimeout = std::chrono::hours(24 * 365);

// Returns text such as "1.5 s".
std::string describe(Duration duration);

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Deadline {
 public:
  explicit Deadline(Duration timeout) : timeout_(timeout), time_(Clock::now() + timeout) {}

  Clock::time_point time() const { return time_; }
  bool passed() const { return Clock::now() >= time_; }
  Duration timeout() const { return timeout_; }

 private:
  Duration timeout_;
  Clock::time_point time_;
};

}  // namespace hotrow
