#include "host/job/node.h"

#include <algorithm>

#include "host/base/environment.h"
#include "host/base/log.h"
#include "host/base/random.h"
#include "host/base/require.h"
#include "host/base/signal_watch.h"
#include "host/job/launchers.h"
#include "host/job/own_host.h"
#include "hotrow/cluster.h"
#include "transport/socket/network.h"

namespace hotrow::job {
namespace {

using transport::host_in;

Node node_from_flags(const ClusterFlags& flags, int servers, int workers) {
  require(!flags.chief.empty(), "--role needs --chief");
  Node node{"flags", {}, servers, workers, flags.chief, flags.role == "chief"};
  node.local_index = flags.index.value_or(0);
  if (flags.role == "server") {
    require(flags.index.value_or(servers) < servers,
            "--role server needs an --index below --servers, which is {}", servers);
    node.server = flags.index;
  } else if (flags.role == "worker") {
    require(flags.index || servers != 0, "with no --servers, a worker needs an --index");
    node.worker = flags.index.value_or(workers);
  }
  node.is_local = flags.is_local;
  if (node.is_local) {
    node.port_offset = node.local_index;
    node.local_index += node.server ? workers : 0;
  }
  return node;
}

std::optional<Node> node_from_tf_config() {
  if (environment("TF_CONFIG").empty()) return std::nullopt;
  const ClusterSpec spec = ClusterSpec::from_environment();
  require(spec.task().has_value(), "TF_CONFIG does not say which \"task\" this is");
  const auto [type, index] = spec.task().value_or(ClusterSpec::Task{});
  Node node{"TF_CONFIG",
            {},
            static_cast<int>(spec.servers().size()),
            static_cast<int>(spec.workers().size()),
            spec.coordinator_options().address};
  if (type == "chief" || type == "evaluator") {
    node.is_chief = type == "chief";
    return node;
  }
  // Workers take a machine's first GPUs, and servers those that follow.
  std::vector<std::string> tasks = spec.workers();
  tasks.insert(tasks.end(), spec.servers().begin(), spec.servers().end());
  const auto own = tasks.begin() + index + (type == "ps" ? node.workers : 0);
  node.local_index =
      static_cast<int>(std::ranges::count(tasks.begin(), own, host_in(*own), host_in));
  if (type == "ps") {
    node.server = index;
    node.server_address = *own;
  } else {
    node.worker = index;
    node.is_chief = index == 0 && node.chief == *own;
  }
  return node;
}

Node node_from_rank(const LaunchedRank& own, int servers) {
  Node node{own.launcher, own.job, servers, own.size - servers, own.meeting_point, own.rank == 0};
  (own.rank < servers ? node.server : node.worker) =
      own.rank < servers ? own.rank : own.rank - servers;
  node.port_offset = node.local_index = own.local_rank;
  node.spans_machines = !own.is_on_one_machine;
  return node;
}

// Given a host that leads to loopback on this machine, returns whether it does so on all others.
bool is_loopback_everywhere(const std::string& host) {
  return host == "localhost" || transport::is_numeric(host);
}

}  // namespace

std::string Node::name() const {
  if (server) return fmt::format("server {}", *server);
  if (worker) return *worker < workers ? fmt::format("worker {}", *worker) : "worker";
  return is_chief ? "chief" : "evaluator";
}

Node find_training_node(const ClusterFlags& flags, int servers, int workers) {
  if (!flags.role.empty()) return node_from_flags(flags, servers, workers);
  std::optional<Node> node = node_from_tf_config();
  if (const auto own = node ? std::nullopt : launched_rank()) {
    require(servers < own->size, "{} has started {} processes, so --servers {} leaves no worker",
            own->launcher, own->size, servers);
    node = node_from_rank(*own, servers);
  }
  if (!node) {
    require(flags.chief.empty(),
            "--chief needs --role, or a launcher that starts several processes");
    Node chief{"flags", {}, servers, workers, "127.0.0.1:0", true};
    chief.is_local = true;
    if (servers == 0 && workers == 1) chief.worker = 0;
    return chief;
  }
  require(
      (servers == 0 || servers == node->servers) && (workers == 1 || workers == node->workers),
      "{} gives this job {} server(s) and {} worker(s), which --servers or --workers contradicts",
      node->found_by, node->servers, node->workers);
  if (!flags.chief.empty()) node->chief = flags.chief;
  require(!node->chief.empty(),
          "{} does not say where rank 0 is: give --chief that machine's HOST:PORT", node->found_by);
  return *node;
}

std::optional<Node> find_serving_node() {
  if (std::optional<Node> node = node_from_tf_config()) {
    require(node->server.has_value(),
            "TF_CONFIG makes this task the {} and not a ps; to serve all the same, give --shard",
            node->name());
    return node;
  }
  const std::optional<LaunchedRank> own = launched_rank();
  if (!own) return std::nullopt;
  Node node = node_from_rank(*own, own->size);
  node.job = node.chief = "";
  return node;
}

std::string choose_own_host(const Node& node, const ClusterFlags& flags) {
  std::string host = own_host(node.is_local ? "" : flags.interface,
                              node.server_address.empty() ? node.chief : node.server_address,
                              node.spans_machines, flags.join_timeout);
  transport::restrict_nccl_to(transport::interface_with(transport::Address(host + ":0")));
  return host;
}

std::string choose_chief_host(const Node& node, const ClusterFlags& flags,
                              const std::string& own_host) {
  const transport::Address named(await_route(node.chief, flags.join_timeout) + ":0");
  const transport::Address own(own_host + ":0");
  if (!named.is_loopback() || own.is_loopback()) return named.host();
  // A launcher may tell only its first machine that rank 0 is on loopback.
  const bool is_meant = !flags.chief.empty() || !node.spans_machines;
  if (is_meant && is_loopback_everywhere(host_in(node.chief))) return named.host();
  // Only other machines know where the name leads, as when Debian maps it to loopback at home.
  return own.is_ipv6() ? "[::]" : "0.0.0.0";
}

std::string on_host(const std::string& host, const std::string& address) {
  return fmt::format("{}:{}", host, address.empty() ? 0 : transport::Address::check_form(address));
}

MemberOptions member_options(const Node& node, const ClusterFlags& flags, Duration timeout) {
  protocol::Identity identity{unpredictable_bits(), node.name() + " on " + transport::own_name()};
  identity.settings["a shard count of"] = std::to_string(node.shard_count());
  if (!node.job.empty()) identity.settings["the launcher's id"] = node.job;
  if (const std::optional<int> shard = node.shard()) identity.shard = *shard;
  return {{node.chief, {protocol::kChiefService, transport::token_or_default("")}, timeout},
          identity,
          flags.join_timeout};
}

std::string result_of(const protocol::Outcome& outcome) {
  if (outcome.error == ErrorCode::kCancelled) {
    if (!outcome.text.empty()) log_warning(outcome.text);
    throw Interrupted{stop_signal()};
  }
  if (outcome.error) throw_error(*outcome.error, outcome.text);
  return outcome.text;
}

}  // namespace hotrow::job
