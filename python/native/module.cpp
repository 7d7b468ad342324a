#include "host/base/errors.h"
#include "host/device/open_device.h"
#include "host/job/own_host.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    const nb::object type =
        nb::module_::import_("hotrow.errors").attr("type_of")(static_cast<int>(code_of(error)));
    // A path in the message need not be UTF-8.
    PyErr_SetObject(type.ptr(), to_bytes(error.what()).attr("decode")("utf-8", "replace").ptr());
  }
}

}  // namespace
}  // namespace hotrow::python

NB_MODULE(_native, module) {  // NOLINT: the names and arguments are nanobind's
  using namespace hotrow;
  using namespace hotrow::python;
  nb::set_leak_warnings(false);  // Daemon threads and forked children leave objects behind.
  nb::register_exception_translator(raise_in_python);
  note_main_thread();

  module.attr("version") = HOTROW_VERSION;
  module.def("resolve_device", &resolve_device);
  module.def("own_host", [](const std::string& interface, const std::string& peer,
                            bool spans_machines, nb::handle seconds) {
    const Duration timeout = duration_of("timeout", seconds);
    return unlocked([&] { return job::own_host(interface, peer, spans_machines, timeout); });
  });

  bind_tensors(module);
  bind_servers(module);
  bind_coordinator(module);
  ClientClass client = bind_client(module);
  bind_tables(module, client);
  bind_variables(module, client);
  bind_steps(module, client);
  bind_features(module, client);
  bind_checkpoints(module, client);
}
