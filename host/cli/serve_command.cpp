#include <fmt/format.h>

#include <iostream>
#include <limits>

#include "host/cli/commands.h"
#include "host/cluster/signal_watch.h"
#include "host/core/log.h"
#include "host/monitor/metrics_endpoint.h"
#include "host/monitor/status_probe.h"

namespace hotrow::cli {

int run(const ServeArguments& arguments) {
  const ServerOptions& options = arguments;
  set_log_name(fmt::format("server {}", options.shard));
  const Server server(options);
  const monitor::StatusProbe probe(server, std::chrono::seconds(5));
  std::optional<monitor::MetricsEndpoint> metrics;
  if (!arguments.metrics.empty()) {
    metrics.emplace(arguments.metrics, [&] { return probe.ask(); });
    log_info(fmt::format("metrics are at http://{}/metrics", metrics->address()));
  }
  const cluster::SignalWatch signals;
  log_info(fmt::format("serving shard {}/{} on {} at {} (process {})", options.shard,
                       options.shard_count, server.device(), server.address(), getpid()));
  print_line(server.address());
  if (arguments.until_input_ends) {
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  } else {
    signals.wait();
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
