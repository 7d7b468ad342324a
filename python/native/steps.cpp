#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

// hotrow/_operands.py makes these entries. The first holds offsets, pooling and weights.
using BagsEntry = std::tuple<const Tensor*, std::string, std::optional<const Tensor*>>;
// The tensors are keys and then rows. The number is a learning rate, which a lookup leaves empty.
using TableEntry = std::tuple<const Owned<Table>*, const Tensor*, const Tensor*,
                              std::optional<BagsEntry>, std::optional<double>>;
// The tensors are values and then ids.
using VariableEntry = std::tuple<const Owned<Variable>*, const Tensor*,
                                 std::optional<const Tensor*>, std::optional<double>>;

Bags bags_of(const std::optional<BagsEntry>& entry) {
  if (!entry) return {};
  const auto& [offsets, pooling, weights] = *entry;
  return {offsets->integers(), named<Pooling>("pooling", pooling),
          weights ? (*weights)->floats() : std::span<float>()};
}

Owned<Ticket> start_lookups(const Owned<Client>& client, const std::vector<TableEntry>& entries,
                            bool inserts, StreamHandle stream) {
  return Owned(unlocked([&] {
    std::vector<Lookup> lookups;
    lookups.reserve(entries.size());
    for (const auto& [table, keys, rows, bags, lr] : entries) {
      lookups.push_back(
          {**table, keys->integers(), rows->floats(), bags_of(bags), rows->row_stride()});
    }
    return inserts ? client->pull_async(lookups, stream_of(stream))
                   : client->read_async(lookups, stream_of(stream));
  }));
}

Owned<PushTicket> start_push(const Owned<Client>& client, const std::vector<TableEntry>& tables,
                             const std::vector<VariableEntry>& variables, StreamHandle stream) {
  return Owned(unlocked([&] {
    std::vector<Gradient> sparse;
    sparse.reserve(tables.size());
    for (const auto& [table, keys, rows, bags, lr] : tables) {
      sparse.push_back(
          {**table, keys->integers(), rows->floats(), bags_of(bags), rows->row_stride(), lr});
    }
    std::vector<VariableGradient> dense;
    dense.reserve(variables.size());
    for (const auto& [variable, values, ids, lr] : variables) {
      dense.push_back({**variable, values->floats(),
                       ids ? std::optional((*ids)->integers()) : std::nullopt, lr});
    }
    return client->push_async(sparse, dense, stream_of(stream));
  }));
}

}  // namespace

void bind_steps(nb::module_& module, ClientClass& client) {
  nb::class_<Owned<Ticket>>(module, "Ticket").def("wait", unlocked_method(&Ticket::wait));
  nb::class_<Owned<PushTicket>>(module, "PushTicket")
      .def("wait", [](const Owned<PushTicket>& self) {
        const auto [accepted, version, refusing_shards] = unlocked_method(&PushTicket::wait)(self);
        return std::tuple(accepted, version, refusing_shards);
      });
  client.def("start_lookups", &start_lookups).def("start_push", &start_push);
}

}  // namespace hotrow::python
