#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/base/deadline.h"
#include "host/base/file_descriptor.h"

namespace hotrow {

struct Command {
  // The first is the program's path.
  std::vector<std::string> arguments;
  // Added to this process's own.
  std::map<std::string, std::string> environment{};
  // Sends standard error along with standard output, instead of sharing this process's.
  bool capture_errors = false;
};

// A process whose standard input and output are lines exchanged with this one. It cannot outlive
// this object, nor the thread that started it, even if that is killed. It has a process group of
// its own, so Ctrl-C reaches only its parent.
class ChildProcess {
 public:
  explicit ChildProcess(const Command& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Does nothing if the child has gone: its output ending says so.
  // Throws Timeout if it does not read.
  void write_line(const std::string& line, const Deadline& deadline);
  void close_input();

  // Readable when there is more output, or its end.
  int descriptor() const { return socket_.get(); }
  // A line that has arrived, without waiting.
  std::optional<std::string> take_line();
  // The same, but waits. Nothing if the output ends or the deadline passes first.
  std::optional<std::string> await_line(const Deadline& deadline);
  bool output_ended() const { return output_ended_; }

  void send_signal(int signal) const;
  bool is_stopped() const;
  // The status from waitpid, or nothing if the child is still running at the deadline.
  std::optional<int> wait(const Deadline& deadline);

 private:
  pid_t pid_ = -1;
  FileDescriptor socket_;
  std::string received_;
  bool output_ended_ = false;
  std::optional<int> status_;
};

// "exited with status 1" or "was killed by signal 9".
std::string describe_status(int status);

// The path of the running program.
std::string own_program();

}  // namespace hotrow
