#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

Owned<Table> declare_table(const Owned<Client>& client, const OptionValues& values) {
  std::string name;
  TableOptions o;
  Options(values).read("name", name, "dim", o.dim, "optimizer", o.optimizer, "initializer",
                       o.initializer, "seed", o.seed, "schedule", o.schedule, "policy", o.policy);
  o.defers_optimizer = values["optimizer"].is_none();
  return Owned(unlocked([&] { return client->table(name, o); }));
}

template <bool (Table::*next)(ScanPosition&, const Table::Visitor&) const>
std::optional<std::pair<NumPy<Key>, NumPy<float>>> scan_with(const Owned<Table>& table,
                                                             ScanPosition& position) {
  std::vector<Key> keys;
  std::vector<float> rows;
  const auto keep = [&](std::span<const Key> some_keys, std::span<const float> their_rows) {
    keys.assign(some_keys.begin(), some_keys.end());
    rows.assign(their_rows.begin(), their_rows.end());
  };
  if (!unlocked([&] { return (*table.*next)(position, keep); })) return std::nullopt;
  return std::pair(to_numpy(std::move(keys)), to_numpy(std::move(rows)));
}

// Returns how many rows each query got, and then their keys and scores.
std::tuple<std::size_t, NumPy<Key>, NumPy<float>> top_k(const Owned<Table>& table,
                                                        const Tensor& queries, std::size_t k,
                                                        StreamHandle stream) {
  TopK best = unlocked([&] { return table->top_k(queries.floats(), k, stream_of(stream)); });
  return {best.k, to_numpy(std::move(best.keys)), to_numpy(std::move(best.scores))};
}

template <class Setting>
auto setting_with(void (Table::*set)(const Setting&) const, const char* option) {
  return [=](const Owned<Table>& table, nb::handle value) {
    Setting setting;
    convert(option, value, setting);
    unlocked_method(set)(table, setting);
  };
}

NumPy<Key> keys_of_texts(const std::vector<nb::bytes>& cells, bool hexadecimal) {
  std::vector<std::string> texts;
  texts.reserve(cells.size());
  for (const nb::bytes& cell : cells) texts.push_back(from_bytes(cell));
  return to_numpy(unlocked([&] { return keys_of(texts, {hexadecimal}); }));
}

}  // namespace

void bind_tables(nb::module_& module, ClientClass& client) {
  nb::class_<ScanPosition>(module, "ScanPosition").def(nb::init<>());
  nb::class_<Owned<Table>>(module, "Table")
      .def("dim", [](const Owned<Table>& table) { return table->dim(); })
      .def("top_k", &top_k)
      .def("drop", unlocked_method(&Table::drop))
      .def("rename", unlocked_method(&Table::rename))
      .def("resize", unlocked_method(&Table::resize))
      .def("set_optimizer", setting_with(&Table::set_optimizer, "optimizer"), nb::arg().none())
      .def("set_policy", setting_with(&Table::set_policy, "policy"), nb::arg().none())
      .def("assign",
           [](const Owned<Table>& table, const Tensor& keys, const Tensor& rows,
              StreamHandle stream) {
             unlocked([&] { table->assign(keys.integers(), rows.floats(), stream_of(stream)); });
           })
      .def("erase",
           [](const Owned<Table>& table, const Tensor& keys, StreamHandle stream) {
             unlocked([&] { table->erase(keys.integers(), stream_of(stream)); });
           })
      .def("reserve", unlocked_method(&Table::reserve))
      .def("shard_sizes", unlocked_method(&Table::shard_sizes))
      .def("stats",
           [](const Owned<Table>& table) {
             const auto [rows, steps, skipped_rows] = unlocked_method(&Table::stats)(table);
             return std::tuple(rows, steps, skipped_rows);
           })
      .def("occupancy",
           [](const Owned<Table>& table) {
             const TableOccupancy o = unlocked_method(&Table::occupancy)(table);
             return std::vector{o.bytes,       o.host_bytes, o.rows_that_fit, o.evicted,
                                o.expired,     o.unadmitted, o.refused_calls, o.gpu_rows,
                                o.pulled_keys, o.gpu_hits};
           })
      .def("scan_next", &scan_with<&Table::scan_next>)
      .def("scan_next_state", &scan_with<&Table::scan_next_state>)
      .def(
          "assign_state",
          [](const Owned<Table>& table, const Tensor& keys, const Tensor* state) {
            unlocked([&] {
              table->assign_state(keys.integers(),
                                  state == nullptr ? std::span<float>() : state->floats());
            });
          },
          nb::arg("keys"), nb::arg("state").none())
      .def("set_steps", unlocked_method(&Table::set_steps))
      .def("clear", unlocked_method(&Table::clear))
      .def("digest", unlocked_method(&Table::digest));
  client.def("table", &declare_table)
      .def("open_table",
           [](const Owned<Client>& self, const std::string& name) {
             return Owned(unlocked_method(&Client::open_table)(self, name));
           })
      .def("tables", unlocked_method(&Client::tables));
  module.def("keys_of", &keys_of_texts);
}

}  // namespace hotrow::python
