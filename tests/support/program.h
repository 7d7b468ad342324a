#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "host/base/child_process.h"

namespace hotrow::test {

using Words = std::vector<std::string>;
Words operator+(Words first, const Words& second);

std::string program_path();
// A process that has ended but has not been collected counts as gone.
bool is_running(pid_t pid);

using Environment = std::map<std::string, std::string>;
// Sets HOTROW_FAULT_`fault` for tests/support/file_faults.cpp, and has that preloaded.
Environment file_faults(const std::string& fault, const std::string& value);

// The real `hotrow`, with its two output streams merged.
class Program {
 public:
  explicit Program(const Words& arguments, Environment environment = {});

  ChildProcess& process() { return child_; }
  const std::string& output() const { return output_; }

  // Waits for a line with `text` in it, which may have come already. Throws if none comes.
  std::string await_line(const std::string& text);
  // Waits for such a line among those that have not been read yet.
  std::string await_next(const std::string& text);
  // The address that `hotrow serve` prints.
  std::string served_address();
  // The process id that a process of the job logged: "server 1", say.
  pid_t pid_of(const std::string& name);

  // Waits for the end. Returns the exit status, or minus the signal that ended it.
  int finish();

 private:
  // False once there is no more.
  bool read_line();

  ChildProcess child_;
  Deadline deadline_{std::chrono::minutes(8)};
  std::string output_;
};

// The result of `hotrow train ARGUMENTS --json`. Throws, with its output, if it fails.
nlohmann::json train(const Words& arguments);

}  // namespace hotrow::test
