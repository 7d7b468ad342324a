#include "host/base/peak_use.h"

#include <algorithm>
#include <utility>

namespace hotrow {

void PeakUse::note(std::size_t bytes, Clock::time_point now) {
  if (released_ != 0 && bytes >= released_ / 2) {
    const Clock::duration pause = now - released_needed_;
    keep_for_ = pause <= kLongestPause ? 2 * pause : kLeastKeep;
    released_ = 0;
  }
  if (bytes < peak_ / 2) return;
  peak_ = std::max(peak_, bytes);
  peak_needed_ = now;
}

bool PeakUse::take_if_stale(Clock::time_point now) {
  if (peak_ == 0 || now - peak_needed_ < keep_for_) return false;
  released_ = std::exchange(peak_, 0);
  released_needed_ = peak_needed_;
  return true;
}

}  // namespace hotrow
