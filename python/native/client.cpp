#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

Client connect_with(const OptionValues& values, const Owned<Server>* local_server,
                    const std::stop_source* cancel) {
  ClientOptions o;
  Options(values).read("servers", o.servers, "device", o.device, "threads", o.threads, "rank",
                       o.rank, "world_size", o.world_size, "generation", o.generation, "updates",
                       o.updates, "reduction", o.reduction, "sharding", o.sharding, "grads_to_wait",
                       o.grads_to_wait, "version_tolerance", o.version_tolerance,
                       "staleness_modulation", o.staleness_modulation, "placement", o.placement,
                       "payload", o.payload, "timeout", o.timeout, "token", o.token);
  if (local_server != nullptr) o.local_server = &**local_server;
  if (cancel != nullptr) o.cancel = cancel->get_token();
  return unlocked([&] { return Client(o); });
}

auto gathering_with(std::vector<std::string> (Client::*gather)(const std::string&)) {
  return [gather](const Owned<Client>& client, const nb::bytes& value) {
    return to_bytes(unlocked_method(gather)(client, from_bytes(value)));
  };
}

}  // namespace

ClientClass bind_client(nb::module_& module) {
  ClientClass client(module, "Client");
  client.def("device", unlocked_method(&Client::device))
      .def("transport", unlocked_method(&Client::transport))
      .def("rank", unlocked_method(&Client::rank))
      .def("world_size", unlocked_method(&Client::world_size))
      .def("version", unlocked_method(&Client::version))
      .def("align", unlocked_method(&Client::align))
      .def("traffic",
           [](const Owned<Client>& self) {
             const auto [sent, received] = unlocked_method(&Client::traffic)(self);
             return std::pair(sent, received);
           })
      .def("synchronize", unlocked_method(&Client::synchronize))
      .def("barrier", unlocked_method(&Client::barrier))
      .def("all_gather", gathering_with(&Client::all_gather))
      .def("gather_in_step", gathering_with(&Client::gather_in_step))
      .def("wait_for_step", unlocked_method(&Client::wait_for_step))
      .def("pause", unlocked_method(&Client::pause))
      .def("unpause", unlocked_method(&Client::unpause))
      .def("close", unlocked_method(&Client::close))
      .def("abandon", unlocked_method(&Client::abandon));
  module.def(
      "connect",
      [](const OptionValues& options, const Owned<Server>* server, const std::stop_source* cancel) {
        return Owned(connect_with(options, server, cancel));
      },
      nb::arg("options"), nb::arg("local_server").none(), nb::arg("cancel").none());
  return client;
}

}  // namespace hotrow::python
