#include "host/cluster/signal_watch.h"

#include <fcntl.h>
#include <poll.h>

#include <atomic>
#include <cerrno>

#include "host/core/errors.h"

namespace hotrow::cluster {
namespace {

std::atomic<int> signal_pipe = -1;

void note_signal(int signal) {
  const int saved = errno;
  [[maybe_unused]] const ssize_t written = write(signal_pipe, &signal, sizeof signal);
  errno = saved;
}

}  // namespace

// A handler, not a signal mask: libraries start threads before main, and those would not share it.
SignalWatch::SignalWatch() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw InternalError("cannot make a pipe: " + system_error_text());
  }
  reader_ = FileDescriptor(ends[0]);
  writer_ = FileDescriptor(ends[1]);
  signal_pipe = writer_.get();
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && previous_[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

SignalWatch::~SignalWatch() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
}

int SignalWatch::wait() const {
  pollfd source{reader_.get(), POLLIN, 0};
  while (poll(&source, 1, -1) < 0 && errno == EINTR) {
  }
  int signal = 0;
  if (read(reader_.get(), &signal, sizeof signal) < 0) {
    throw InternalError("cannot wait for a signal: " + system_error_text());
  }
  return signal;
}

}  // namespace hotrow::cluster
