#include "host/cluster/signal_watch.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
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

void heed_signals_as_first_process() {
  if (getpid() != 1) return;
  struct sigaction action{};
  // That is the status which a shell reports for a process that died of the signal.
  action.sa_handler = [](int signal) { _exit(128 + signal); };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction previous{};
    sigaction(signal, nullptr, &previous);
    if (previous.sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

// A handler, not a signal mask: libraries start threads before main, and those would not share it.
SignalWatch::SignalWatch(const std::vector<int>& signals) {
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
  for (const int signal : signals) {
    sigaction(signal, nullptr, &previous_[signal]);
    const bool under_nohup = signal == SIGHUP && previous_[signal].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(signal, &action, nullptr);
  }
}

SignalWatch::~SignalWatch() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
}

bool SignalWatch::has_signal() const {
  pollfd source{reader_.get(), POLLIN, 0};
  return poll(&source, 1, 0) > 0;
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
