#include "host/base/signal_watch.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "host/base/deadline.h"
#include "host/base/errors.h"

namespace hotrow {
namespace {

constexpr Duration kSameCtrlCTime{250};

// A signal handler can use nothing but atomics, so its state is kept in these.
std::atomic<int> signal_pipe = -1;
std::atomic<int> first_signal = 0;
std::atomic<bool> second_ctrl_c_ends_process = true;
std::atomic<Clock::time_point> first_ctrl_c;

[[noreturn]] void die_of(int signal) {
  std::ignore = std::signal(signal, SIG_DFL);
  sigset_t none{};  // A handler runs with its own signal blocked.
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::ignore = std::raise(signal);
  // The first process of a container survives that. This is the status that a shell would report.
  _exit(128 + signal);
}

sighandler_t handler_of(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

void note_signal(int signal) {
  const Clock::time_point now = Clock::now();
  if (Clock::time_point first;
      signal == SIGINT && !first_ctrl_c.compare_exchange_strong(first, now)) {
    if (now - first < kSameCtrlCTime) return;
    if (second_ctrl_c_ends_process) die_of(signal);
  }
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  const int saved = errno;
  [[maybe_unused]] const ssize_t written = write(signal_pipe, &signal, sizeof signal);
  errno = saved;
}

}  // namespace

void handle_signals_as_first_process() {
  if (getpid() != 1) return;
  struct sigaction action{};
  action.sa_handler = die_of;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (handler_of(signal) == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

std::vector<int> job_signals() {
  std::vector<int> signals = {SIGTERM, SIGHUP, SIGPIPE};
  if (handler_of(SIGINT) != SIG_IGN) signals.push_back(SIGINT);
  return signals;
}

int stop_signal() { return first_signal == 0 ? SIGTERM : first_signal.load(); }

// It installs a handler, since threads that libraries start before main would not share a mask.
SignalWatch::SignalWatch(const std::vector<int>& signals, SecondCtrlC second) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throw InternalError("cannot make a pipe: " + system_error_text());
  }
  reader_ = FileDescriptor(ends[0]);
  writer_ = FileDescriptor(ends[1]);
  signal_pipe = writer_.get();
  first_signal = 0;
  first_ctrl_c = Clock::time_point();
  second_ctrl_c_ends_process = second == SecondCtrlC::kEndsProcess;
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) {
    if ((signal == SIGHUP || signal == SIGPIPE) && handler_of(signal) == SIG_IGN) continue;
    sigaction(signal, &action, &previous_[signal]);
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

}  // namespace hotrow
