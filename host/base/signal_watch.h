// A SignalWatch catches the signals that would end a process, so that it can clean up first.

#pragma once

#include <csignal>
#include <cstdint>
#include <map>
#include <vector>

#include "host/base/file_descriptor.h"

namespace hotrow {

// This is thrown where a signal cuts a wait short. It is not an Error: nothing has gone wrong.
struct Interrupted {
  int signal = 0;
};

// The kernel drops a signal that has no handler if the process is the first of a container. This
// lets SIGINT, SIGTERM and SIGHUP end such a process as they do any other.
void handle_signals_as_first_process();

// The signals on which a job saves and stops. SIGPIPE is among them because Ctrl-C also ends
// whatever reads the job's log. SIGINT is not if it is ignored, as in a script's background job.
std::vector<int> job_signals();

// Returns the signal with which a process should end after a clean stop: the first that the latest
// SignalWatch has noted, or SIGTERM if it was another process that got one.
int stop_signal();

// Only one may exist at a time. SIGHUP and SIGPIPE stay ignored if they are, as under nohup.
class SignalWatch {
 public:
  enum class SecondCtrlC : std::uint8_t { kEndsProcess, kIsNoted };

  // A SIGINT that follows the first within a quarter of a second is the same Ctrl-C, which a
  // wrapper such as `timeout` has passed on.
  explicit SignalWatch(const std::vector<int>& signals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE},
                       SecondCtrlC second = SecondCtrlC::kEndsProcess);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  // This descriptor is readable once a signal has come.
  int descriptor() const { return reader_.get(); }
  bool has_signal() const;
  // Returns the next signal, waiting for it if need be.
  int wait() const;

 private:
  FileDescriptor reader_;
  FileDescriptor writer_;
  std::map<int, struct sigaction> previous_;
};

}  // namespace hotrow
