#include <fmt/format.h>

#include <iostream>
#include <limits>

#include "host/cli/commands.h"
#include "host/cli/shard_host.h"
#include "host/cluster/signal_watch.h"
#include "host/device/open_device.h"
#include "transport/network.h"

namespace hotrow::cli {
namespace {

Node node_of(const ServeArguments& arguments) {
  std::optional<Node> found = arguments.has_shard ? std::nullopt : find_serving_node();
  Node node = found.value_or(
      Node{.found_by = "flags", .servers = arguments.shard_count, .server = arguments.shard});
  if (!arguments.cluster.chief.empty()) node.chief = arguments.cluster.chief;
  return node;
}

ServerOptions options_for(const ServeArguments& arguments, const Node& node) {
  ServerOptions options = static_cast<const ServerOptions&>(arguments);
  options.shard = node.server.value_or(0);
  options.shard_count = node.servers;
  options.device = resolve_device(options.device, node.turn);
  if (arguments.has_address) {
    if (!arguments.cluster.interface.empty()) transport::use_interface(arguments.cluster.interface);
    options.listen = shifted_port(options.listen, node.port_offset);
  } else if (!node.chief.empty() || !arguments.cluster.interface.empty()) {
    options.listen = on_host(choose_own_host(node, arguments.cluster), node.server_address);
  }
  return options;
}

// Until the job ends, or a signal comes.
void serve_job(const ServeArguments& arguments, const Node& node, const Server& server,
               const cluster::SignalWatch& signals) {
  cluster::MemberOptions member = member_options(node, arguments.cluster, arguments.timeout);
  member.identity.shard_address = server.address();
  // Without the flag, the workers may be another program, which has no chief.
  member.chief_is_optional = arguments.cluster.chief.empty();
  member.is_terminated = [&] { return signals.has_signal(); };
  member.stops_job = true;
  try {
    result_of(cluster::Membership(std::move(member)).await_outcome());
    log_info("the job has ended");
  } catch (const cluster::Interrupted&) {
    log_info("stopping");
  }
}

}  // namespace

int run(const ServeArguments& arguments) {
  const Node node = node_of(arguments);
  set_log_name(node.name());
  const ServerOptions options = options_for(arguments, node);
  const ShardHost host(options, shifted_port(arguments.metrics, node.port_offset));
  const cluster::SignalWatch signals;
  announce_shard(options, host.server());
  print_line(host.server().address());
  if (arguments.until_input_ends) {
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  } else if (!node.chief.empty()) {
    serve_job(arguments, node, host.server(), signals);
  } else {
    signals.wait();
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
