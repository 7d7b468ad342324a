// A ShardHost serves a shard in this process, and its metrics if they are given an address.

#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <optional>

#include "host/base/log.h"
#include "host/server/monitor/metrics_endpoint.h"

namespace hotrow::job {

class ShardHost {
 public:
  ShardHost(const ServerOptions& options, const std::string& metrics) : server_(options) {
    if (!metrics.empty()) {
      metrics_.emplace(metrics, server_);
      log_info("metrics are at http://" + metrics_->address() + "/metrics");
    }
    log_info(fmt::format("serving shard {}/{} on {} at {} (process {})", options.shard,
                         options.shard_count, server_.device(), server_.address(), getpid()));
  }

  const Server& server() const { return server_; }

 private:
  Server server_;
  std::optional<monitor::MetricsEndpoint> metrics_;
};

}  // namespace hotrow::job
