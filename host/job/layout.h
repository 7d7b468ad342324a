#pragma once

#include <optional>
#include <string>

#include "host/base/deadline.h"
#include "hotrow/client.h"
#include "hotrow/server.h"

namespace hotrow::job {

// The workers and servers of a job on this machine. Workers take the first GPUs, and servers those
// that follow.
struct Layout {
  std::string device = "auto";
  int threads = 0;
  // Each shard's, as in ServerOptions.
  std::size_t memory = 0;
  std::size_t host_memory = 0;
  int servers = 0;
  int workers = 1;
  Updates updates = Updates::kSync;
  // For a quorum; by default, the number of workers.
  std::optional<int> grads_to_wait;
  int version_tolerance = 0;
  bool staleness_modulation = false;
  Precision payload = Precision::kFloat32;
  Duration timeout = std::chrono::seconds(60);
  // The shards', if they are to have one.
  std::string data_dir;
  // "host:port" for their HTTP, if they are to have any.
  std::string metrics;

  int threads_each() const;
  // Without the servers' addresses. Throws if the flags contradict each other.
  ClientOptions worker(int rank) const;
  // Returns the options of one shard: a server's or, if there are none, a worker's own.
  ServerOptions shard(int index) const;
  // Returns the options of each server, with that token.
  std::vector<ServerOptions> all_servers(const std::string& token) const;
};

// The address `offset` ports on. Port 0 stays, and so does no address.
std::string shifted_port(const std::string& address, int offset);

// Leaves it to the flags where a job's tables live, whatever cluster the shell points at.
void ignore_cluster_environment();

}  // namespace hotrow::job
