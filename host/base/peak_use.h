// PeakUse decides when memory that is kept for reuse should be given back: once nothing has needed
// half of it for a second. Where the need then returns within half a minute, it waits twice as long
// as that took, so slow but steady steps keep their memory. It is not thread-safe.

#pragma once

#include <cstddef>

#include "host/base/deadline.h"

namespace hotrow {

class PeakUse {
 public:
  // Fewer bytes than this are always kept, and noting them does not read the clock.
  static constexpr std::size_t kLeastBytes = std::size_t{4} << 20;

  // Records that this many bytes are needed.
  void note(std::size_t bytes) {
    if (bytes >= kLeastBytes) note(bytes, Clock::now());
  }
  void note(std::size_t bytes, Clock::time_point now);

  // Returns whether to give the memory back now. After true, it assumes that the caller has.
  bool take_if_stale() { return peak_ != 0 && take_if_stale(Clock::now()); }
  bool take_if_stale(Clock::time_point now);

 private:
  static constexpr Duration kLeastKeep = std::chrono::seconds(1);
  static constexpr Duration kLongestPause = std::chrono::seconds(30);

  std::size_t peak_ = 0;
  Clock::time_point peak_needed_;
  // The peak that was last given back, until it is needed again.
  std::size_t released_ = 0;
  Clock::time_point released_needed_;
  Clock::duration keep_for_ = kLeastKeep;
};

}  // namespace hotrow
