// A StopRequest tells a process that a signal has asked it to stop in good order. Thread-safe.

#pragma once

#include <atomic>
#include <csignal>

#include "host/base/log.h"
#include "host/base/signal_watch.h"

namespace hotrow::job {

class StopRequest {
 public:
  // Signals simply end a process that has nothing to save and no children to end.
  StopRequest(bool can_save, bool has_children) : is_announced_(!can_save) {
    if (can_save || has_children) signals_.emplace(job_signals());
  }

  bool has_come() const {
    if (!signals_ || !signals_->has_signal()) return false;
    if (stop_signal() == SIGINT && !is_announced_.exchange(true))
      log_info("saving before it stops; a second Ctrl-C leaves at once");
    return true;
  }

 private:
  std::optional<SignalWatch> signals_;
  mutable std::atomic<bool> is_announced_;
};

}  // namespace hotrow::job
