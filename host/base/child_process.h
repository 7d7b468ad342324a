// A ChildProcess runs a program and reads its standard output as lines. Destroying the object kills
// the child. The child has a process group of its own, so Ctrl-C reaches only its parent.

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
  std::vector<std::string> arguments;  // The first is the program's path.
  // The child gets these variables on top of this process's own.
  std::map<std::string, std::string> environment{};
  // Sends standard error along with standard output, instead of sharing this process's.
  bool capture_errors = false;
  // Whether the child is killed when the thread that started it ends, however that happens.
  bool ends_with_thread = true;
};

class ChildProcess {
 public:
  struct Failure {
    // For example, "(process 41) was killed by signal 9".
    std::string text;
    // This is 0 if the child did not exit by itself.
    int exit_status = 0;
  };

  explicit ChildProcess(const Command& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  void close_input();

  // This descriptor is readable when there is more output, or the output has ended.
  int descriptor() const { return socket_.get(); }
  // Returns a line if one has arrived, without waiting.
  std::optional<std::string> take_line();
  // Waits for a line. Returns nothing if the output ends or the deadline passes first.
  std::optional<std::string> await_line(const Deadline& deadline);
  bool output_ended() const { return output_ended_; }

  void send_signal(int signal) const;
  bool is_stopped() const;
  // Returns the status from waitpid, or nothing if the child is still running at the deadline.
  std::optional<int> wait(const Deadline& deadline);
  // Says whether the child has ended other than with success, or has been found stopped by every
  // call for as long as `timeout`. It does not wait.
  std::optional<Failure> find_failure(Duration timeout);
  // Waits for a child that has been told to end, and says if it does not do so cleanly.
  std::optional<Failure> await_exit();

 private:
  pid_t pid_ = -1;
  FileDescriptor socket_;
  std::string received_;
  bool output_ended_ = false;
  std::optional<int> status_;
  std::optional<Clock::time_point> stopped_since_;
};

// Returns the path of the running program.
std::string own_program();

}  // namespace hotrow
