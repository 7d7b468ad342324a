#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

using InfoFields = std::tuple<std::string, std::uint64_t, std::string, std::uint64_t, Metadata>;

InfoFields fields_of(const CheckpointInfo& info) {
  return {info.path, info.step, info.parent, info.bytes, info.metadata};
}

SaveOptions save_options(const OptionValues& values) {
  SaveOptions o;
  Options(values).read("step", o.step, "keep", o.keep, "increments", o.increments, "metadata",
                       o.metadata, "progress", o.progress);
  return o;
}

RestoreOptions restore_options(const OptionValues& values) {
  RestoreOptions o;
  std::function<void(InfoFields)> check;
  Options(values).read("optimizer_state", o.optimizer_state, "version", o.version, "check", check,
                       "progress", o.progress, "claim", o.claim);
  if (check) o.check = [check](const CheckpointInfo& info) { check(fields_of(info)); };
  return o;
}

}  // namespace

void bind_checkpoints(nb::module_& module, ClientClass& client) {
  nb::class_<Owned<SaveTicket>>(module, "SaveTicket")
      .def("is_done", unlocked_method(&SaveTicket::is_done))
      .def("wait", [](const Owned<SaveTicket>& ticket) {
        return fields_of(unlocked_method(&SaveTicket::wait)(ticket));
      });
  client
      .def("save",
           [](const Owned<Client>& self, const std::string& path, const OptionValues& options) {
             return fields_of(unlocked_method(&Client::save)(self, path, save_options(options)));
           })
      .def("save_async",
           [](const Owned<Client>& self, const std::string& path, const OptionValues& options) {
             return Owned(unlocked_method(&Client::save_async)(self, path, save_options(options)));
           })
      .def("restore",
           [](const Owned<Client>& self, const std::string& path, const OptionValues& options) {
             return fields_of(
                 unlocked_method(&Client::restore)(self, path, restore_options(options)));
           })
      .def("resume", [](const Owned<Client>& self, const std::string& path,
                        const OptionValues& options) {
        const auto info = unlocked_method(&Client::resume)(self, path, restore_options(options));
        return info ? std::optional(fields_of(*info)) : std::nullopt;
      });
}

}  // namespace hotrow::python
