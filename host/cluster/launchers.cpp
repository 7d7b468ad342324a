#include "host/cluster/launchers.h"

#include "host/core/environment.h"
#include "host/core/hash.h"
#include "host/core/parse.h"
#include "host/core/require.h"

namespace hotrow::cluster {
namespace {

// Below those that the kernel hands out, and below torchrun's own 29400 and 29500.
constexpr std::uint64_t kFirstPort = 20000;
constexpr std::uint64_t kPortCount = 9000;

bool is_set(const char* variable) { return !environment(variable).empty(); }

std::string meeting_point(const LaunchedRank& own, const std::string& host) {
  std::uint64_t hash = 0;
  for (const char letter : own.job) hash = hash_key(letter, hash);
  if (!own.is_on_one_machine && host.empty()) return "";
  return fmt::format("{}:{}", own.is_on_one_machine ? "127.0.0.1" : host,
                     kFirstPort + hash % kPortCount);
}

LaunchedRank under_torchrun() {
  const std::string master = environment("MASTER_ADDR");
  LaunchedRank own{"torchrun", count_in("RANK"), count_in("WORLD_SIZE")};
  own.job = environment("TORCHELASTIC_RUN_ID") + ":" + environment("MASTER_PORT");
  const bool is_local = master == "localhost" || master.starts_with("127.");
  own.is_on_one_machine = count_in("LOCAL_WORLD_SIZE", is_local ? own.size : 1) == own.size;
  own.local_rank = count_in("LOCAL_RANK", own.is_on_one_machine ? own.rank : 0);
  own.meeting_point = meeting_point(own, master);
  return own;
}

LaunchedRank under_mpirun() {
  LaunchedRank own{"mpirun", count_in("OMPI_COMM_WORLD_RANK"), count_in("OMPI_COMM_WORLD_SIZE"),
                   count_in("OMPI_COMM_WORLD_LOCAL_RANK", 0), environment("PMIX_NAMESPACE")};
  own.is_on_one_machine = count_in("OMPI_COMM_WORLD_LOCAL_SIZE", 1) == own.size;
  own.meeting_point =
      meeting_point(own, is_set("MASTER_ADDR") ? environment("MASTER_ADDR")
                                               : first_host(environment("SLURM_JOB_NODELIST")));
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

std::optional<LaunchedRank> innermost() {
  if (is_set("RANK") && is_set("WORLD_SIZE") && is_set("MASTER_ADDR")) return under_torchrun();
  if (is_set("OMPI_COMM_WORLD_RANK")) return under_mpirun();
  // A batch script has SLURM_PROCID too, but is no step.
  if (is_set("SLURM_STEP_NUM_TASKS")) return under_srun();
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

}  // namespace hotrow::cluster
