#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <optional>

#include "host/base/log.h"
#include "host/server/monitor/metrics_endpoint.h"
#include "host/server/monitor/status_probe.h"

namespace hotrow::cli {

// A shard of this process, with its metrics if they have an address.
class ShardHost {
 public:
  ShardHost(const ServerOptions& options, const std::string& metrics) : server_(options) {
    if (metrics.empty()) return;
    metrics_.emplace(metrics, [this] { return probe_.ask(); });
    log_info("metrics are at http://" + metrics_->address() + "/metrics");
  }

  const Server& server() const { return server_; }

 private:
  Server server_;
  monitor::StatusProbe probe_{server_, std::chrono::seconds(5)};
  std::optional<monitor::MetricsEndpoint> metrics_;
};

inline void announce_shard(const ServerOptions& options, const Server& server) {
  log_info(fmt::format("serving shard {}/{} on {} at {} (process {})", options.shard,
                       options.shard_count, server.device(), server.address(), getpid()));
}

}  // namespace hotrow::cli
