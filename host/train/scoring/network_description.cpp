#include "host/train/scoring/network_description.h"

#include <nlohmann/json.hpp>

#include <array>

#include "host/base/log.h"
#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "host/train/checkpoints/job_record.h"

namespace hotrow::train {
namespace {

using Description = nlohmann::ordered_json;

// These are in the order of nn::OperationKind.
constexpr std::array kOperationNames = {"linear", "copy", "sum", "dots", "sum_of_dots", "cross"};

Description bounds_of(nn::Range range) { return {range.first, range.first + range.count}; }
Description bounds_of(nn::Parameter matrix) {
  return bounds_of(nn::Range{matrix.offset, matrix.rows * matrix.columns});
}

Description describe_inputs(const nn::Graph& graph, const data::Schema& schema) {
  Description inputs = Description::array();
  std::uint32_t position = graph.numeric.first;
  for (const data::Column& column : schema.numbers()) {
    inputs.push_back(
        {{"column", column.name}, {"at", bounds_of(nn::Range{position, column.width})}});
    position += column.width;
  }
  for (const auto& [role, dim, rows] : graph.embeddings) {
    position = rows.first;
    for (const data::Column& field : schema.fields()) {
      inputs.push_back({{"column", field.name},
                        {"table", table_name(field, role)},
                        {"at", bounds_of(nn::Range{position, dim})}});
      position += dim;
    }
  }
  return inputs;
}

Description describe_layer(const nn::Operation& operation) {
  Description layer{{"kind", kOperationNames.at(static_cast<std::size_t>(operation.kind))}};
  for (const nn::Range input : operation.inputs) layer["from"].push_back(bounds_of(input));
  layer["to"] = bounds_of(operation.output);
  if (operation.dim != 0) layer["dim"] = operation.dim;
  if (operation.weights) layer["weights"] = bounds_of(*operation.weights);
  if (operation.bias) layer["bias"] = bounds_of(*operation.bias);
  if (operation.relu) layer["relu"] = true;
  return layer;
}

Description describe_outputs(const nn::Graph& graph, const data::Schema& schema) {
  Description outputs;
  const std::vector<data::Column> targets = schema.targets();
  for (std::uint32_t label = 0; label < schema.labels.size(); ++label) {
    Description output{{"column", targets[label].name}, {"at", graph.outputs.first + label}};
    if (const std::optional<data::AmountScale> amount = schema.labels[label].amount)
      output.update({{"center", amount->center}, {"spread", amount->spread}});
    outputs.push_back(output);
  }
  return outputs;
}

// Users' own checkpoints may have an entry "model" too, of any meaning.
std::optional<Settings> find_model(const CheckpointInfo& saved) {
  try {
    if (saved.metadata.contains("dense.shapes")) return model_in(saved);
  } catch (const InvalidArgument& error) {
    log_warning(std::string(error.what()) + ", so its network is not described");
  }
  return std::nullopt;
}

}  // namespace

UntrainedModel untrained_model(const Settings& settings) {
  const std::unique_ptr<Device> device = open_device("cpu");
  const std::unique_ptr<DenseOps> ops = make_dense_ops(*device, settings.dense_options);
  nn::Network network(*device, *ops, 1, settings.seed);
  const nn::Model model = nn::build_model(network, settings.model_spec());
  return {graph_of(network, model),
          download(*device, network.state().data, network.weight_count())};
}

Metadata describe_network(const CheckpointInfo& saved) {
  const std::optional<Settings> settings = find_model(saved);
  if (!settings) return {};
  const data::Schema& schema = settings->dataset.schema;
  const nn::Graph graph = untrained_model(*settings).graph;
  Description network{{"width", graph.width}, {"inputs", describe_inputs(graph, schema)}};
  for (const nn::Operation& operation : graph.operations)
    network["layers"].push_back(describe_layer(operation));
  network["outputs"] = describe_outputs(graph, schema);
  return {{"network", network.dump()}, {"schema", to_json(schema)}};
}

}  // namespace hotrow::train
