#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

using OwnedVariable = Owned<Variable>;
using Versions = std::vector<std::uint64_t>;

std::string name_of(DType dtype) {
  return std::string(kNames<DType>[static_cast<std::size_t>(dtype)]);
}

// Makes a callback that returns a Tensor into one that returns an Array.
template <class... Arguments>
std::function<Array(Arguments...)> copying(nb::handle make) {
  return [make](Arguments... arguments) {
    const nb::gil_scoped_acquire gil;
    return copy_of(nb::cast<const Tensor&>(make(arguments...)));
  };
}

// `initial` must outlive the result.
InitialValue initial_value(nb::handle initial, bool is_by_part) {
  if (nb::isinstance<Tensor>(initial)) return copy_of(nb::cast<const Tensor&>(initial));
  if (is_by_part) return copying<const Shape&, const Shape&>(initial);
  if (nb::isinstance<nb::callable>(initial)) return copying<>(initial);
  Initializer formula;
  convert("initial", initial, formula);
  return formula;
}

OwnedVariable declare_variable(const Owned<Client>& client, nb::handle initial, bool is_by_part,
                               const OptionValues& values) {
  std::string name;
  VariableOptions o;
  std::function<Shape(const Shape&, const std::string&)> partitioner;
  Options(values).read("name", name, "shape", o.shape, "dtype", o.dtype, "optimizer", o.optimizer,
                       "schedule", o.schedule, "seed", o.seed, "aggregation", o.aggregation,
                       "partitioner", partitioner, "shard", o.shard, "colocate_with",
                       o.colocate_with);
  if (partitioner) {
    o.partitioner = [&](const Shape& shape, DType type) {
      return partitioner(shape, name_of(type));
    };
  }
  const InitialValue value = initial_value(initial, is_by_part);
  return Owned(unlocked([&] { return client->variable(name, value, o); }));
}

// Returns how many parts were sent, and each copy's versions.
std::pair<std::size_t, std::vector<Versions>> pull_variables(
    const Owned<Client>& client,
    const std::vector<std::tuple<const OwnedVariable*, const Tensor*, Versions>>& entries,
    StreamHandle stream) {
  return unlocked([&] {
    std::vector<VariableCopy> copies;
    copies.reserve(entries.size());
    for (const auto& [variable, values, versions] : entries)
      copies.push_back({**variable, values->values(), versions});
    std::pair result(client->pull_variables(copies, stream_of(stream)), std::vector<Versions>());
    for (VariableCopy& copy : copies) result.second.push_back(std::move(copy.versions));
    return result;
  });
}

template <class View>
auto on_whole(void (Variable::*method)(View, Stream) const) {
  return [method](const OwnedVariable& variable, const Tensor& values, StreamHandle stream) {
    unlocked_method(method)(variable, values.values(), stream_of(stream));
  };
}

template <class View>
auto on_rows(void (Variable::*method)(Variable::Ids, View, Stream) const) {
  return [method](const OwnedVariable& variable, const Tensor& ids, const Tensor& rows,
                  StreamHandle stream) {
    unlocked_method(method)(variable, ids.integers(), rows.values(), stream_of(stream));
  };
}

Shape partition(const std::string& kind, const OptionValues& values, const Shape& shape,
                const std::string& dtype_name) {
  const Options options(values);
  const auto dtype = named<DType>("dtype", dtype_name);
  if (FixedShards o; kind == "FixedShards") {
    options.read("count", o.count);
    return o(shape, dtype);
  }
  if (MinSize o; kind == "MinSize") {
    options.read("min_bytes", o.min_bytes, "max_shards", o.max_shards);
    return o(shape, dtype);
  }
  MaxSize o;
  options.read("max_bytes", o.max_bytes, "max_shards", o.max_shards);
  return o(shape, dtype);
}

}  // namespace

void bind_variables(nb::module_& module, ClientClass& client) {
  nb::class_<OwnedVariable>(module, "Variable")
      .def("dtype", [](const OwnedVariable& variable) { return name_of(variable->dtype()); })
      .def("shape", [](const OwnedVariable& variable) { return variable->shape(); })
      .def("parts",
           [](const OwnedVariable& variable) {
             std::vector<std::tuple<std::string, int, std::int64_t, Shape>> parts;
             for (const auto& [name, shard, first_row, shape] : variable->parts())
               parts.emplace_back(name, shard, first_row, shape);
             return parts;
           })
      .def("read", on_whole<Values>(&Variable::read))
      .def("assign", on_whole(&Variable::assign))
      .def("add", on_whole(&Variable::add))
      .def("subtract", on_whole(&Variable::subtract))
      .def("assign_replicas",
           [](const OwnedVariable& variable, const std::vector<const Tensor*>& tensors) {
             std::vector<Array> replicas;
             replicas.reserve(tensors.size());
             for (const Tensor* const tensor : tensors) replicas.push_back(copy_of(*tensor));
             unlocked([&] { variable->assign_replicas(replicas); });
           })
      .def("gather", on_rows<Values>(&Variable::gather))
      .def("scatter", on_rows(&Variable::scatter))
      .def("scatter_add", on_rows(&Variable::scatter_add))
      .def("scatter_subtract", on_rows(&Variable::scatter_subtract))
      .def("stats", [](const OwnedVariable& variable) {
        const auto [steps, skipped_rows, digest] = unlocked_method(&Variable::stats)(variable);
        return std::tuple(steps, skipped_rows, digest);
      });
  client.def("variable", &declare_variable)
      .def("open_variable",
           [](const Owned<Client>& self, const std::string& name) {
             return Owned(unlocked_method(&Client::open_variable)(self, name));
           })
      .def("pull_variables", &pull_variables);
  module.def("partition", &partition);
}

}  // namespace hotrow::python
