#include <fmt/format.h>

#include "host/cli/commands.h"
#include "host/cluster/signal_watch.h"
#include "host/core/log.h"

namespace hotrow::cli {

int run(const ServerOptions& options) {
  set_log_name(fmt::format("server {}", options.shard));
  const cluster::SignalWatch signals;
  const Server server(options);
  log_info(fmt::format("serving shard {}/{} on {} at {} (process {})", options.shard,
                       options.shard_count, server.device(), server.address(), getpid()));
  print_line(server.address());
  signals.wait();
  return kSucceeded;
}

}  // namespace hotrow::cli
