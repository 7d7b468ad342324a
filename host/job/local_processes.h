// The chief of a local job starts and supervises the job's servers and workers with this class.

#pragma once

#include <memory>

#include "host/base/child_process.h"
#include "host/job/layout.h"

namespace hotrow::job {

// Destroying it kills the processes that remain. Use it on one thread, which must outlive it.
class LocalProcesses {
 public:
  // Starts each process as "hotrow train" with the flags of its role, followed by `words`.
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
