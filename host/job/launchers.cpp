#include "host/job/launchers.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "host/base/environment.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"
#include "host/rows/hash.h"
#include "transport/socket/address.h"

namespace hotrow::job {
namespace {

// These ports are below those that the kernel hands out, and below torchrun's 29400 and 29500.
constexpr std::uint64_t kFirstPort = 20000;
constexpr std::uint64_t kPortCount = 9000;

bool is_set(const char* variable) { return !environment(variable).empty(); }

std::string meeting_point(const LaunchedRank& own, const std::string& host) {
  std::uint64_t hash = 0;
  for (const char letter : own.job) hash = hash_key(letter, hash);
  if (!own.is_on_one_machine && host.empty()) return "";
  return transport::address_of(own.is_on_one_machine ? "127.0.0.1" : host,
                               static_cast<int>(kFirstPort + hash % kPortCount));
}

LaunchedRank under_torchrun() {
  const std::string master = environment("MASTER_ADDR");
  LaunchedRank own{"torchrun", count_in("RANK"), count_in("WORLD_SIZE")};
  own.job = environment("TORCHELASTIC_RUN_ID") + ":" + environment("MASTER_PORT");
  const bool is_local = master == "localhost" || master.starts_with("127.") || master == "::1";
  own.is_on_one_machine = count_in("LOCAL_WORLD_SIZE", is_local ? own.size : 1) == own.size;
  own.local_rank = count_in("LOCAL_RANK", own.is_on_one_machine ? own.rank : 0);
  own.meeting_point = meeting_point(own, master);
  return own;
}

std::string first_host_of_mpi_job() {
  return is_set("MASTER_ADDR") ? environment("MASTER_ADDR")
                               : first_host(environment("SLURM_JOB_NODELIST"));
}

LaunchedRank under_mpirun() {
  LaunchedRank own{"mpirun", count_in("OMPI_COMM_WORLD_RANK"), count_in("OMPI_COMM_WORLD_SIZE"),
                   count_in("OMPI_COMM_WORLD_LOCAL_RANK", 0), environment("PMIX_NAMESPACE")};
  own.is_on_one_machine = count_in("OMPI_COMM_WORLD_LOCAL_SIZE", 1) == own.size;
  own.meeting_point = meeting_point(own, first_host_of_mpi_job());
  return own;
}

// MPICH's launcher gives a job no id, but on each machine one process of it holds the other end of
// every rank's socket.
std::string local_launcher_id() {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (!is_set("PMI_FD") ||
      getsockopt(count_in("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return "";
  }
  return std::to_string(peer.pid);
}

// This covers MPICH, Intel MPI, MVAPICH and others that speak PMI.
LaunchedRank under_mpiexec() {
  LaunchedRank own{"mpiexec", count_in("PMI_RANK"), count_in("PMI_SIZE"),
                   count_in("MPI_LOCALRANKID", count_in("PMI_LOCAL_RANK", 0))};
  own.is_on_one_machine = count_in("MPI_LOCALNRANKS", count_in("PMI_LOCAL_SIZE", 1)) == own.size;
  own.job = own.is_on_one_machine ? local_launcher_id() : environment("SLURM_JOB_ID");
  own.meeting_point = meeting_point(own, first_host_of_mpi_job());
  return own;
}

LaunchedRank under_srun() {
  LaunchedRank own{"Slurm", count_in("SLURM_PROCID"), count_in("SLURM_STEP_NUM_TASKS"),
                   count_in("SLURM_LOCALID", 0),
                   environment("SLURM_JOB_ID") + "." + environment("SLURM_STEP_ID")};
  own.is_on_one_machine = count_in("SLURM_STEP_NUM_NODES", 0) == 1;
  own.meeting_point = meeting_point(own, first_host(environment("SLURM_STEP_NODELIST")));
  return own;
}

// In `srun --pty bash` only the first task gets the terminal, and the other shells exit at once. A
// shell that reads a terminal gives each command a process group of its own, as a script does not.
bool was_typed_at_sruns_terminal() {
  return is_set("SLURM_PTY_PORT") && getpgrp() != getsid(0) &&
         FileDescriptor(open("/dev/tty", O_RDONLY | O_CLOEXEC)).is_open();
}

std::optional<LaunchedRank> innermost() {
  if (is_set("RANK") && is_set("WORLD_SIZE") && is_set("MASTER_ADDR")) return under_torchrun();
  if (is_set("OMPI_COMM_WORLD_RANK")) return under_mpirun();
  if (is_set("PMI_RANK") && is_set("MPI_LOCALRANKID")) return under_mpiexec();
  if (was_typed_at_sruns_terminal()) return std::nullopt;
  // A batch script has SLURM_PROCID too, but is not a job step.
  if (is_set("SLURM_STEP_NUM_TASKS")) return under_srun();
  // This comes last, since srun may set it too.
  if (is_set("PMI_RANK")) return under_mpiexec();
  return std::nullopt;
}

}  // namespace

std::optional<LaunchedRank> launched_rank() {
  std::optional<LaunchedRank> own = innermost();
  if (!own) return std::nullopt;
  require(own->rank < own->size, "{} gives this process rank {} of {}", own->launcher, own->rank,
          own->size);
  return own->size == 1 ? std::nullopt : own;
}

std::string first_host(const std::string& node_list) {
  std::string host;
  bool is_in_brackets = false;
  bool is_past_first = false;
  for (const char letter : node_list) {
    if (letter == ',' && !is_in_brackets) break;
    if (letter == '[' || letter == ']') {
      is_in_brackets = letter == '[';
      is_past_first = false;
      continue;
    }
    is_past_first |= is_in_brackets && (letter == ',' || letter == '-');
    if (!is_past_first) host += letter;
  }
  return host;
}

}  // namespace hotrow::job
