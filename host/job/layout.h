// A Layout turns a job's flags into the options of its workers and servers on this machine. Workers
// take the first GPUs, and servers those that follow.

#pragma once

#include <optional>
#include <string>

#include "host/base/deadline.h"
#include "hotrow/client.h"
#include "hotrow/server.h"

namespace hotrow::job {

struct Layout {
  std::string device = "auto";
  int threads = 0;
  // The memory budgets of each shard, as in ServerOptions.
  std::size_t memory = 0;
  std::size_t host_memory = 0;
  int servers = 0;
  int workers = 1;
  Updates updates = Updates::kSync;
  // The size of a quorum. By default it is the number of workers.
  std::optional<int> grads_to_wait;
  int version_tolerance = 0;
  bool staleness_modulation = false;
  Precision payload = Precision::kFloat32;
  Duration timeout = std::chrono::seconds(60);
  // The shards' data folder, or empty for none.
  std::string data_dir;
  // The "host:port" at which the shards serve their metrics, or empty for none.
  std::string metrics;

  int threads_each() const;
  // Returns the threads of a worker's dense layers, which unlike tables gain from more than 8.
  unsigned dense_threads(bool shares_machine) const;
  // Returns a worker's options, without the servers' addresses. Throws if the flags conflict.
  ClientOptions worker(int rank) const;
  // Returns the options of one shard: a server's or, if there are none, a worker's own.
  ServerOptions shard(int index) const;
  std::vector<ServerOptions> all_servers(const std::string& token) const;
};

// Returns `address` with `offset` added to its port. Port 0 and an empty address stay as they are.
std::string shifted_port(const std::string& address, int offset);

// Unsets the variables that point at a cluster, so that only the flags say where tables live.
void ignore_cluster_environment();

}  // namespace hotrow::job
