#include <cstdlib>

#include "host/base/log.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

Owned<Client> connect_with(const OptionValues& values, const Owned<Server>* local_server,
                           const std::stop_source* cancel) {
  ClientOptions o;
  Options(values).read(
      "servers", o.servers, "device", o.device, "threads", o.threads, "rank", o.rank, "world_size",
      o.world_size, "generation", o.generation, "updates", o.updates, "reduction", o.reduction,
      "sharding", o.sharding, "grads_to_wait", o.grads_to_wait, "version_tolerance",
      o.version_tolerance, "staleness_modulation", o.staleness_modulation, "placement", o.placement,
      "payload", o.payload, "timeout", o.timeout, "busy_timeout", o.busy_timeout, "token", o.token,
      "memory", o.memory, "host_memory", o.host_memory, "read_only", o.read_only);
  if (local_server != nullptr) o.local_server = &**local_server;
  if (cancel != nullptr) o.cancel = cancel->get_token();
  return Owned(unlocked([&] { return Client(o); }));
}

auto gathering_with(std::vector<std::string> (Client::*gather)(const std::string&)) {
  return [gather](const Owned<Client>& client, const nb::bytes& value) {
    return to_bytes(unlocked_method(gather)(client, from_bytes(value)));
  };
}

// How long a finished worker keeps its shard up for others that are idle.
constexpr std::chrono::minutes kHostingTimeout{30};

void leave(Client& client, const Server* hosted) {
  client.close();
  if (hosted != nullptr) hosted->wait_until_unused(kHostingTimeout);
}

// Python's own exit handlers cannot tell whether the program has failed, and the C library's can.
void leave_on_success(const Owned<Client>& client, const Owned<Server>* hosted) {
  struct Worker {
    Client* client;
    const Server* hosted;
    pid_t process;
  };
  const auto finish = [](int status, void* argument) {
    const std::unique_ptr<Worker> worker(static_cast<Worker*>(argument));
    if (status != 0 || worker->process != getpid()) return;
    try {
      leave(*worker->client, worker->hosted);
    } catch (const std::exception& error) {
      log_warning(std::string("while closing a client: ") + error.what());
    }
  };
  // The client and its server are leaked, since they must outlast the interpreter.
  nb::find(client).release();
  if (hosted != nullptr) nb::find(*hosted).release();
  on_exit(finish, new Worker{&*client, hosted == nullptr ? nullptr : &**hosted, getpid()});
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
      .def("note_gradients_ready", unlocked_method(&Client::note_gradients_ready))
      .def("pause", unlocked_method(&Client::pause))
      .def("unpause", unlocked_method(&Client::unpause))
      .def(
          "leave",
          [](const Owned<Client>& self, const Owned<Server>* hosted) {
            unlocked([&] { leave(*self, hosted == nullptr ? nullptr : &**hosted); });
          },
          nb::arg("hosted").none())
      .def("leave_on_success", &leave_on_success, nb::arg("hosted").none())
      .def("abandon", unlocked_method(&Client::abandon));
  module.def("connect", &connect_with, nb::arg("options"), nb::arg("local_server").none(),
             nb::arg("cancel").none());
  return client;
}

}  // namespace hotrow::python
