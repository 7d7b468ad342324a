#pragma once

#include <atomic>
#include <optional>

#include "host/base/log.h"
#include "host/base/signal_watch.h"
#include "host/train/settings.h"

namespace hotrow::cli {

inline void announce_ctrl_c() {
  log_info("saving before it stops; a second Ctrl-C leaves at once");
}

// Tells a training process that a signal has asked it to save and stop. In a job with no
// checkpoints, signals just end the process. Thread-safe.
class StopRequest {
 public:
  explicit StopRequest(const train::Settings& settings) {
    if (!settings.checkpoints.folder.empty()) signals_.emplace(job_signals());
  }

  bool has_come() const {
    if (!signals_ || !signals_->has_signal()) return false;
    if (stop_signal() == SIGINT && !is_announced_.exchange(true)) announce_ctrl_c();
    return true;
  }

 private:
  std::optional<SignalWatch> signals_;
  mutable std::atomic<bool> is_announced_ = false;
};

}  // namespace hotrow::cli
