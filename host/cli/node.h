#pragma once

#include <optional>
#include <string>

#include "host/job/membership.h"

// What one process of a job on a cluster is there for.
namespace hotrow::cli {

struct ClusterFlags {
  std::string chief;
  // "chief", "server" or "worker".
  std::string role;
  std::optional<int> index;
  std::string interface;
  int min_workers = 1;
  int attempts = 6;
  Duration join_timeout = std::chrono::minutes(10);
};

struct Node {
  // "TF_CONFIG", "Slurm" and so on.
  std::string found_by;
  // Tells one launcher's job from another's.
  std::string job{};
  int servers = 0;
  int workers = 1;

  // Empty if it is not known.
  std::string chief{};
  bool is_chief = false;
  std::optional<int> server{};
  std::optional<int> worker{};
  // Where the others expect its server, if that is fixed.
  std::string server_address{};
  // Among the job's processes on this machine, for choosing a GPU.
  int turn = 0;
  // Added to fixed ports, where one command runs several times on a machine.
  int port_offset = 0;
  bool spans_machines = false;

  // With no servers, the first workers hold the shards.
  int shard_count() const { return servers == 0 ? workers : servers; }
  std::optional<int> shard() const { return servers == 0 && worker < workers ? worker : server; }
  // "server 1", say.
  std::string name() const;
};

// From the flags, or else TF_CONFIG, or else a launcher. Nothing if this process is on its own.
// `servers` and `workers` are the flags of those names.
std::optional<Node> find_training_node(const ClusterFlags& flags, int servers, int workers);
// The same, where all that a launcher has started are servers.
std::optional<Node> find_serving_node();

// The host at which the job's other processes can reach this one's shard or ring. It waits for
// names to appear. Call it before other threads start.
std::string choose_own_host(const Node& node, const ClusterFlags& flags);
// The host that the chief listens on. The others look for it where its name leads, which need not
// be on the interface that carries the data.
std::string choose_chief_host(const Node& node, const ClusterFlags& flags,
                              const std::string& own_host);
// `address`, on that host.
std::string on_host(const std::string& host, const std::string& address);

job::MemberOptions member_options(const Node& node, const ClusterFlags& flags, Duration timeout);

// Returns a result, and throws an error, or Interrupted if the job was stopped.
std::string result_of(const protocol::Outcome& outcome);

}  // namespace hotrow::cli
