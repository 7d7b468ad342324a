#include "host/base/child_process.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include "host/base/errors.h"
#include "host/base/interruption.h"

namespace hotrow {
namespace {

constexpr int kCannotExecute = 127;
constexpr Duration kWaitInterval{2};
// Only a process that is stuck takes longer than this to end.
constexpr Duration kExitTimeout = std::chrono::seconds(30);

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!added.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : added) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// This runs between fork and exec, so it may make only async-signal-safe calls.
[[noreturn]] void exec_child(char* const* arguments, char* const* environment, int socket,
                             const Command& command, pid_t parent) {
  if (command.ends_with_thread) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotExecute);
  setpgid(0, 0);
  // Outside the terminal's own group, a log line could otherwise stop the process.
  std::ignore = signal(SIGTTOU, SIG_IGN);
  dup2(socket, STDIN_FILENO);
  dup2(socket, STDOUT_FILENO);
  if (command.capture_errors) dup2(socket, STDERR_FILENO);
  // UCX's sockets survive exec, and a copy here would hide the parent's death from its peers.
  closefrom(STDERR_FILENO + 1);
  execve(arguments[0], arguments, environment);
  _exit(kCannotExecute);
}

}  // namespace

ChildProcess::ChildProcess(const Command& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw InternalError("cannot make a socket pair: " + system_error_text());
  }
  socket_ = FileDescriptor(ends[0]);
  const FileDescriptor theirs(ends[1]);
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_with(command.environment);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw InternalError("cannot start a process: " + system_error_text());
  if (pid_ == 0) exec_child(argv.data(), envp.data(), theirs.get(), command, parent);
}

ChildProcess::~ChildProcess() {
  if (!status_) kill(-pid_, SIGKILL);  // Its group includes any processes that it has started.
  send_signal(SIGKILL);
  wait(Deadline(kExitTimeout));
}

void ChildProcess::close_input() { shutdown(socket_.get(), SHUT_WR); }

std::optional<std::string> ChildProcess::take_line() {
  std::size_t end = received_.find('\n');
  while (end == std::string::npos && !output_ended_) {
    std::array<char, 4096> chunk{};
    const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    output_ended_ = count <= 0;
    if (count > 0) received_.append(chunk.data(), static_cast<std::size_t>(count));
    end = received_.find('\n', received_.size() - std::min(received_.size(), chunk.size()));
  }
  if (end == std::string::npos) {
    if (received_.empty() || !output_ended_) return std::nullopt;
    return std::exchange(received_, {});
  }
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

std::optional<std::string> ChildProcess::await_line(const Deadline& deadline) {
  constexpr int kPollMs = 50;
  while (true) {
    std::optional<std::string> line = take_line();
    if (line || output_ended_ || deadline.passed()) return line;
    check_interruption();
    pollfd source{socket_.get(), POLLIN, 0};
    poll(&source, 1, kPollMs);
  }
}

void ChildProcess::send_signal(int signal) const {
  // Once the child has been waited for, its id may belong to another process.
  if (!status_) kill(pid_, signal);
}

bool ChildProcess::is_stopped() const {
  siginfo_t info{};
  return !status_ &&
         waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid == pid_;
}

std::optional<int> ChildProcess::wait(const Deadline& deadline) {
  while (!status_) {
    int status = 0;
    // An error means that the child is gone already, as where SIGCHLD is ignored.
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      status_ = status;
    } else if (deadline.passed()) {
      break;
    } else {
      std::this_thread::sleep_for(kWaitInterval);
    }
  }
  return status_;
}

std::optional<ChildProcess::Failure> ChildProcess::find_failure(Duration timeout) {
  const auto failure = [&](const std::string& what, int exit_status = 0) {
    return Failure{fmt::format("(process {}) {}", pid_, what), exit_status};
  };
  const int status = wait(Deadline(Duration(0))).value_or(0);
  if (WIFSIGNALED(status)) return failure(fmt::format("was killed by signal {}", WTERMSIG(status)));
  if (const int code = WEXITSTATUS(status); code != 0)
    return failure(fmt::format("exited with status {}", code), code);
  stopped_since_ =
      is_stopped() ? std::optional(stopped_since_.value_or(Clock::now())) : std::nullopt;
  if (!stopped_since_ || Clock::now() - *stopped_since_ < timeout) return std::nullopt;
  return failure("is stopped and does not answer");
}

std::optional<ChildProcess::Failure> ChildProcess::await_exit() {
  if (is_stopped() || wait(Deadline(kExitTimeout))) return find_failure(Duration(0));
  return Failure{fmt::format("(process {}) does not exit", pid_)};
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace hotrow
