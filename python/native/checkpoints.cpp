#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

using InfoFields = std::tuple<std::string, std::uint64_t, std::string, std::uint64_t, Metadata>;

InfoFields fields_of(const CheckpointInfo& info) {
  return {info.path, info.step, info.parent, info.bytes, info.metadata};
}

using AttachmentFields = std::tuple<std::string, Shape, NumPy<std::uint8_t>>;

std::map<std::string, AttachmentFields> fields_of(std::map<std::string, Attachment> arrays) {
  std::map<std::string, AttachmentFields> fields;
  for (auto& [name, array] : arrays) {
    fields[name] = {array.dtype, array.shape,
                    to_numpy<std::byte, std::uint8_t>(std::move(array.bytes))};
  }
  return fields;
}

// The view is valid for as long as `attachment` lives.
AttachmentView view_of(nb::handle attachment) {
  if (!is_a(attachment, "Attachment")) refuse("an attachment", attachment, "a hotrow.Attachment");
  AttachmentView view;
  Options::of(attachment).read("dtype", view.dtype, "shape", view.shape);
  const nb::object data = attachment.attr("data");
  nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu> bytes;
  if (!nb::try_cast(data, bytes, false))
    refuse("an attachment's data", data, "a packed NumPy array of uint8");
  view.bytes = std::as_bytes(std::span(bytes.data(), bytes.size()));
  return view;
}

// Turns Python's DataLoss into that of C++, on which a resume falls back to an earlier checkpoint.
void run_check(const std::function<void(InfoFields)>& check, const CheckpointInfo& info) {
  try {
    check(fields_of(info));
  } catch (const nb::python_error& error) {
    const nb::gil_scoped_acquire gil;
    if (!error.matches(nb::module_::import_("hotrow").attr("DataLoss"))) throw;
    throw DataLoss(nb::str(error.value()).c_str());
  }
}

auto read_checkpoint(const Owned<Client>& client, const std::string& path,
                     const OptionValues& values) {
  ReadOptions o;
  Options(values).read("variables", o.variables, "progress", o.progress);
  CheckpointContents read = unlocked([&] { return client->read_checkpoint(path, o); });
  return std::tuple(fields_of(read.info), read.info.id, fields_of(std::move(read.attachments)),
                    fields_of(std::move(read.variables)), read.tables);
}

SaveOptions save_options(const OptionValues& values) {
  SaveOptions o;
  std::map<std::string, nb::object> attachments;
  Options(values).read("step", o.step, "keep", o.keep, "increments", o.increments, "metadata",
                       o.metadata, "attachments", attachments, "progress", o.progress);
  for (const auto& [name, attachment] : attachments) o.attachments[name] = view_of(attachment);
  return o;
}

RestoreOptions restore_options(const OptionValues& values) {
  RestoreOptions o;
  std::function<void(InfoFields)> check;
  Options(values).read("optimizer_state", o.optimizer_state, "version", o.version, "check", check,
                       "progress", o.progress, "claim", o.claim, "tables", o.tables, "variables",
                       o.variables);
  if (check) o.check = [check](const CheckpointInfo& info) { run_check(check, info); };
  return o;
}

}  // namespace

void bind_checkpoints(nb::module_& module, ClientClass& client) {
  nb::class_<Owned<SaveTicket>>(module, "SaveTicket")
      .def("is_done", unlocked_method(&SaveTicket::is_done))
      .def("wait", [](const Owned<SaveTicket>& ticket) {
        return fields_of(unlocked_method(&SaveTicket::wait)(ticket));
      });
  client.def("read_checkpoint", &read_checkpoint)
      .def("drop_restored_variables", unlocked_method(&Client::drop_restored_variables))
      .def("followed",
           [](const Owned<Client>& self) {
             const auto info = unlocked_method(&Client::followed)(self);
             return info ? std::optional(fields_of(*info)) : std::nullopt;
           })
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
