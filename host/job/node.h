// These functions find out a process's roles in its job, and the addresses that it uses.

#pragma once

#include <optional>
#include <string>

#include "host/job/membership.h"

namespace hotrow::job {

// These flags say how a process finds its job, and how many failures the job tolerates.
struct ClusterFlags {
  std::string chief;
  // "chief", "server" or "worker".
  std::string role;
  std::optional<int> index;
  // Whether the chief has started this process.
  bool is_local = false;
  std::string interface;
  int min_workers = 1;
  int attempts = 6;
  Duration join_timeout = std::chrono::minutes(10);
};

struct Node {
  // Where the roles were found: "TF_CONFIG", "Slurm" and so on.
  std::string found_by;
  // The launcher's id for the job, which tells it from other jobs.
  std::string job{};
  int servers = 0;
  int workers = 1;

  // The chief's address, or empty if that is not known.
  std::string chief{};
  bool is_chief = false;
  std::optional<int> server{};
  std::optional<int> worker{};
  // The address at which the others expect this process's server, if that is fixed.
  std::string server_address{};
  // This process's index among the job's processes on this machine, which chooses its GPU.
  int local_index = 0;
  // This is added to fixed ports, where one command runs several times on a machine.
  int port_offset = 0;
  bool spans_machines = false;
  // Whether the job's chief starts its other processes, all on this machine.
  bool is_local = false;

  // Whether this process is the whole job.
  bool is_alone() const { return is_local && is_chief && worker; }
  // With no servers, the first workers hold the shards.
  int shard_count() const { return servers == 0 ? workers : servers; }
  std::optional<int> shard() const { return servers == 0 && worker < workers ? worker : server; }
  // Returns a name for messages, such as "server 1".
  std::string name() const;
};

// Finds this process's place from the flags, or else TF_CONFIG, or else a launcher. With none of
// those it is the chief of a local job. `servers` and `workers` are the flags of those names.
Node find_training_node(const ClusterFlags& flags, int servers, int workers);
// Does the same where a launcher has started only servers. Returns nothing if there is none.
std::optional<Node> find_serving_node();

// Returns the host at which the job's other processes can reach this one's shard or ring. It waits
// for names to appear, and keeps NCCL to that interface. Call it before other threads start.
std::string choose_own_host(const Node& node, const ClusterFlags& flags);
// Returns the host that the chief listens on. The others look for it where its name leads, which
// need not be on the interface that carries the data.
std::string choose_chief_host(const Node& node, const ClusterFlags& flags,
                              const std::string& own_host);
// Returns `address`, but on that host.
std::string on_host(const std::string& host, const std::string& address);

MemberOptions member_options(const Node& node, const ClusterFlags& flags, Duration timeout);

// Returns the outcome's result. Throws its error, or Interrupted if the job was stopped.
std::string result_of(const protocol::Outcome& outcome);

}  // namespace hotrow::job
