// A local job is a cluster job whose launcher is its own chief. This is that launcher.

#pragma once

#include <memory>

#include "host/base/child_process.h"
#include "host/job/layout.h"

namespace hotrow::job {

// The servers and workers of a job on this machine. Destroying it kills those that remain. Use it
// on one thread, which must outlive it.
class LocalProcesses {
 public:
  // Starts each with the flags of its role, and then `words`, which follow "hotrow train".
  LocalProcesses(const Layout& layout, const std::vector<std::string>& words,
                 const std::string& chief, bool can_save, int max_restarts);

  // Starts a process again if it was killed or has stayed stopped, and the job can recover from
  // that. Otherwise it throws an error that names the process. Call it many times a second.
  void supervise();
  // Waits for them to exit once the job has succeeded, and throws unless they do so cleanly.
  void await_exit();

 private:
  struct Child {
    std::string name;
    Command command;
    int restarts_left = 0;
    std::unique_ptr<ChildProcess> process = std::make_unique<ChildProcess>(command);
  };

  Duration timeout_;
  std::vector<Child> children_;
};

}  // namespace hotrow::job
