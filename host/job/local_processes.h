// The chief of a local job starts and supervises the job's servers and workers with this class.

#pragma once

#include <memory>

#include "host/base/child_process.h"
#include "host/job/layout.h"
#include "hotrow/error.h"

namespace hotrow::job {

// Destroying it kills the processes that remain. Use it on one thread, which must outlive it.
class LocalProcesses {
 public:
  // Starts each process as "hotrow train" with the flags of its role, followed by `words`.
  LocalProcesses(const Layout& layout, const std::vector<std::string>& words,
                 const std::string& chief, bool can_save, int max_restarts);

  // Logs what libraries have printed, as NCCL does under NCCL_DEBUG. Call it many times a second.
  void log_output();
  // Starts a process again if it was killed or has stayed stopped. If the job cannot recover from
  // that, it returns an error that names the process.
  std::optional<Error> restart_failed();
  // Gives them time to exit once the job has succeeded. Throws if one reports an error of its own.
  void await_exit();

 private:
  struct Child {
    std::string name;
    Command command;
    bool is_replaceable = false;
    int restarts = 0;
    std::unique_ptr<ChildProcess> process = std::make_unique<ChildProcess>(command);
  };

  Duration timeout_;
  int max_restarts_;
  std::vector<Child> children_;
};

}  // namespace hotrow::job
