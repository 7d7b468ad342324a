// This header reads a process's rank from the variables that its launcher has set.

#pragma once

#include <optional>
#include <string>

namespace hotrow::job {

struct LaunchedRank {
  // "torchrun", "mpirun", "mpiexec" or "Slurm".
  std::string launcher;
  int rank = 0;
  int size = 1;
  // This process's rank among those on its machine.
  int local_rank = 0;
  // An id that all of the job's processes share, and that no other job has.
  std::string job{};
  bool is_on_one_machine = false;
  // A "host:port" on rank 0's machine. Empty if the launcher does not say which that is.
  std::string meeting_point{};
};

// Reads the variables of the innermost launcher. Returns nothing if there is none, or if it has
// started only this process. Throws InvalidArgument if they are malformed.
std::optional<LaunchedRank> launched_rank();

// Returns the first host in a Slurm node list: "gpu07" for "gpu[07-09,12],cpu1".
std::string first_host(const std::string& node_list);

}  // namespace hotrow::job
