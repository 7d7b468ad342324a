#include <algorithm>

#include "host/job/layout.h"
#include "host/job/local_servers.h"
#include "host/server/monitor/metrics_endpoint.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

using TaskFields = std::optional<std::pair<std::string, int>>;

ServerOptions server_options(const OptionValues& values) {
  ServerOptions o;
  Options(values).read("listen", o.listen, "shard", o.shard, "shard_count", o.shard_count, "device",
                       o.device, "threads", o.threads, "memory", o.memory, "token", o.token,
                       "data_dir", o.data_dir, "restore", o.restore, "sharding", o.sharding,
                       "host_memory", o.host_memory, "follow", o.follow);
  return o;
}

Owned<Server> serve(const OptionValues& values) {
  return Owned(unlocked([options = server_options(values)] { return Server(options); }));
}

using Metrics = std::unique_ptr<monitor::MetricsEndpoint>;

Owned<Metrics> serve_metrics(const Owned<Server>& server, const std::string& address) {
  return Owned(
      unlocked([&] { return std::make_unique<monitor::MetricsEndpoint>(address, *server); }));
}

Owned<job::LocalServers> start_servers(const std::string& program,
                                       const std::vector<OptionValues>& values,
                                       nb::handle seconds) {
  std::vector<ServerOptions> shards;
  std::ranges::transform(values, std::back_inserter(shards), server_options);
  const Duration timeout = duration_of("timeout", seconds);
  return Owned(unlocked([&] { return job::LocalServers(program, shards, timeout); }));
}

// Reads whichever of `jobs`, `text` and `path` is given, or else the environment.
ClusterSpec make_spec(const OptionValues& values) {
  std::optional<ClusterSpec::Jobs> jobs;
  std::optional<std::string> text;
  std::optional<std::string> path;
  TaskFields fields;
  Options(values).read("jobs", jobs, "text", text, "path", path, "task", fields);
  std::optional<ClusterSpec::Task> task;
  if (fields) task = {fields->first, fields->second};
  if (jobs) return ClusterSpec(*jobs, task);
  if (text) return ClusterSpec::from_json(*text, task);
  return path ? ClusterSpec::from_file(*path, task) : ClusterSpec::from_environment(task);
}

}  // namespace

void bind_servers(nb::module_& module) {
  nb::class_<Owned<Server>>(module, "Server")
      .def("address", unlocked_method(&Server::address))
      .def("device", unlocked_method(&Server::device))
      .def("save_and_stop", unlocked_method(&Server::save_and_stop))
      .def("wait_until_unused", [](const Owned<Server>& server, nb::handle seconds) {
        unlocked_method (&Server::wait_until_unused)(server, duration_of("patience", seconds));
      });
  module.def("serve", &serve);

  nb::class_<Owned<Metrics>>(module, "Metrics").def("address", [](const Owned<Metrics>& self) {
    return (*self)->address();
  });
  module.def("serve_metrics", &serve_metrics).def("shifted_port", &job::shifted_port);

  nb::class_<Owned<job::LocalServers>>(module, "LocalServers")
      .def("addresses", [](const Owned<job::LocalServers>& self) { return self->addresses(); })
      .def("pids", unlocked_method(&job::LocalServers::pids))
      .def("stop", unlocked_method(&job::LocalServers::stop));
  module.def("start_servers", &start_servers);

  nb::class_<ClusterSpec>(module, "ClusterSpec")
      .def("jobs", &ClusterSpec::jobs)
      .def("task",
           [](const ClusterSpec& spec) -> TaskFields {
             if (const auto& task = spec.task()) return std::pair(task->type, task->index);
             return std::nullopt;
           })
      .def("client_options",
           [](const ClusterSpec& spec) {
             const ClientOptions o = spec.client_options();
             return std::tuple(o.servers, o.rank, o.world_size);
           })
      .def("server_options",
           [](const ClusterSpec& spec) {
             const ServerOptions o = spec.server_options();
             return std::tuple(o.listen, o.shard, o.shard_count);
           })
      .def("coordinator_address",
           [](const ClusterSpec& spec) { return spec.coordinator_options().address; });
  module.def("cluster_spec", &make_spec);
}

}  // namespace hotrow::python
