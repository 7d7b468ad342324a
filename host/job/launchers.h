#pragma once

#include <optional>
#include <string>

namespace hotrow::job {

// This process, among those that one launcher has started.
struct LaunchedRank {
  // "torchrun", "mpirun", "mpiexec" or "Slurm".
  std::string launcher;
  int rank = 0;
  int size = 1;
  // Among those on its machine.
  int local_rank = 0;
  // The same for all of them, and not for another job's.
  std::string job{};
  bool is_on_one_machine = false;
  // A "host:port" on rank 0's machine. Empty if the launcher does not say which that is.
  std::string meeting_point{};
};

// From the variables of the innermost launcher. Nothing if there is none, or if it has started only
// this process. Throws InvalidArgument if they are malformed.
std::optional<LaunchedRank> launched_rank();

// "gpu07" for Slurm's "gpu[07-09,12],cpu1".
std::string first_host(const std::string& node_list);

}  // namespace hotrow::job
