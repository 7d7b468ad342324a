#pragma once

#include <csignal>
#include <map>
#include <vector>

#include "host/core/file_descriptor.h"

namespace hotrow::cluster {

// Thrown where a wait is cut short by a signal. Not an Error: nothing has gone wrong.
struct Interrupted {
  int signal = 0;
};

// The kernel drops a signal that has no handler if the process is the first of a container. This
// lets SIGINT, SIGTERM and SIGHUP end such a process as they do any other.
void heed_signals_as_first_process();

// While it exists, these signals are noted instead of ending the process, so that it
// can clean up first. Only one may exist at a time.
class SignalWatch {
 public:
  explicit SignalWatch(const std::vector<int>& signals = {SIGINT, SIGTERM, SIGHUP});
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  // Readable once a signal has come.
  int descriptor() const { return reader_.get(); }
  bool has_signal() const;
  // Returns the next signal, waiting for it if need be.
  int wait() const;

 private:
  FileDescriptor reader_;
  FileDescriptor writer_;
  std::map<int, struct sigaction> previous_;
};

}  // namespace hotrow::cluster
