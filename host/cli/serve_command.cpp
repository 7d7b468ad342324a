
#include <poll.h>

#include "host/base/require.h"
#include "host/base/signal_watch.h"
#include "host/cli/commands.h"
#include "host/device/open_device.h"
#include "host/job/shard_host.h"
#include "transport/socket/network.h"

namespace hotrow::cli {
namespace {

job::Node node_of(const ServeArguments& arguments) {
  std::optional<job::Node> found = arguments.has_shard ? std::nullopt : job::find_serving_node();
  job::Node node = found.value_or(
      job::Node{.found_by = "flags", .servers = arguments.shard_count, .server = arguments.shard});
  if (!arguments.cluster.chief.empty()) node.chief = arguments.cluster.chief;
  return node;
}

// Returns the host that the chief gives the workers, or "" for the one that the server listens on.
std::string announced_host(const ServeArguments& arguments, const job::Node& node) {
  const job::ClusterFlags& flags = arguments.cluster;
  if (arguments.has_address && !transport::Address(arguments.listen).is_wildcard()) {
    require(flags.interface.empty() ||
                transport::interface_with(transport::Address(arguments.listen)) == flags.interface,
            "--listen {} is not on --interface {}; give only one of them", arguments.listen,
            flags.interface);
    return "";
  }
  if (flags.interface.empty() && node.chief.empty()) return "";
  if (arguments.has_address && flags.interface.empty() && !node.server_address.empty())
    return transport::host_in(node.server_address);
  return job::choose_own_host(node, flags);
}

ServerOptions options_for(const ServeArguments& arguments, const job::Node& node,
                          const std::string& own_host) {
  ServerOptions options = static_cast<const ServerOptions&>(arguments);
  options.shard = node.server.value_or(0);
  options.shard_count = node.servers;
  options.device = resolve_device(options.device, node.local_index);
  if (arguments.has_address) {
    options.listen = job::shifted_port(options.listen, node.port_offset);
  } else if (!own_host.empty()) {
    options.listen = job::on_host(own_host, node.server_address);
  }
  return options;
}

// Serves until the job ends, or a signal comes.
void serve_job(const ServeArguments& arguments, const job::Node& node, const std::string& address,
               const SignalWatch& signals) {
  job::MemberOptions member = job::member_options(node, arguments.cluster, arguments.timeout);
  member.identity.shard_address = address;
  // Without the flag, the workers may be another program, which has no chief.
  member.chief_is_optional = arguments.cluster.chief.empty();
  member.is_terminated = [&] { return signals.has_signal(); };
  member.stops_job = true;
  try {
    job::result_of(job::Membership(std::move(member)).await_outcome());
    log_info("the job has ended");
  } catch (const Interrupted&) {
    log_info("stopping");
  }
}

}  // namespace

int run(const ServeArguments& arguments) {
  const job::Node node = node_of(arguments);
  set_log_name(node.name());
  const std::string own_host = announced_host(arguments, node);
  const ServerOptions options = options_for(arguments, node, own_host);
  const job::ShardHost host(options, job::shifted_port(arguments.metrics, node.port_offset));
  const SignalWatch signals;
  print_line(host.server().address());
  if (arguments.until_input_ends) {
    // Such a server belongs to a command that decides what is saved.
    // A fork of that command would keep the input open after the command itself had gone.
    pollfd input{STDIN_FILENO, POLLRDHUP, 0};
    for (const pid_t parent = getppid(); getppid() == parent && poll(&input, 1, 200) <= 0;) {
    }
  } else if (node.chief.empty()) {
    signals.wait();
    host.server().save_and_stop();
  } else {
    const std::string address = host.server().address();
    serve_job(arguments, node, own_host.empty() ? address : job::on_host(own_host, address),
              signals);
    if (signals.has_signal()) host.server().save_and_stop();
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
