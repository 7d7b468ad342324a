#pragma once

#include <array>
#include <csignal>

#include "host/core/file_descriptor.h"

namespace hotrow::cluster {

// Thrown where a wait is cut short by a signal. Not an Error: nothing has gone wrong.
struct Interrupted {
  int signal = 0;
};

// While it exists, SIGINT, SIGTERM and SIGHUP are noted instead of ending the process, so that it
// can clean up first. Only one may exist at a time.
class SignalWatch {
 public:
  SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  // Readable once a signal has come.
  int descriptor() const { return reader_.get(); }
  // Returns the next signal, waiting for it if need be.
  int wait() const;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

  FileDescriptor reader_;
  FileDescriptor writer_;
  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace hotrow::cluster
