#include "host/train/checkpoints/warm_start.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/nn/weight_transfer.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/dense/dense_optimizer.h"
#include "host/train/scoring/network_description.h"

namespace hotrow::train {
namespace {

// Two columns are the same input of a model if this is the same for both.
std::string input_name(const data::Column& column) {
  if (column.is_number()) return column.name + " (numbers)";
  return column.name + (column.role == data::Role::kHexId ? " (hexadecimal ids)" : " (ids)");
}

// Returns the inputs of `own` that `other` has, or those that it lacks.
std::vector<data::Column> inputs_of(const data::Schema& own, const data::Schema& other,
                                    bool shared) {
  const auto is_input = [](const data::Column& column) {
    return column.role >= data::Role::kNumber;
  };
  std::vector<data::Column> inputs = own.columns;
  std::erase_if(inputs, [&](const data::Column& column) {
    return !is_input(column) ||
           shared != std::ranges::any_of(other.columns, [&](const data::Column& each) {
             return is_input(each) && each.name == column.name &&
                    input_name(each) == input_name(column);
           });
  });
  return inputs;
}

void log_inputs(const char* change, const std::vector<data::Column>& columns) {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), input_name);
  if (!names.empty())
    log_warning(printable(fmt::format("the warm start {} {}", change, fmt::join(names, ", "))));
}

nn::NamedGraph with_names(nn::Graph graph, const data::Schema& schema) {
  nn::NamedGraph named{std::move(graph), {}, {}};
  for (const data::Column& column : schema.numbers()) {
    for (std::uint32_t i = 0; i < column.width; ++i)
      named.numbers.push_back(fmt::format("{} {}", input_name(column), i));
  }
  for (const data::Column& field : schema.fields()) named.fields.push_back(input_name(field));
  return named;
}

std::vector<float> trained_weights(const CheckpointContents& saved, std::size_t count) {
  const auto found = saved.variables.find(kDenseVariable);
  require(found != saved.variables.end() && found->second.bytes.size() == count * sizeof(float),
          "checkpoint {} has no variable '{}' with the {} weights of its model", saved.info.path,
          kDenseVariable, count);
  std::vector<float> weights(count);
  std::memcpy(weights.data(), found->second.bytes.data(), count * sizeof(float));
  return weights;
}

std::vector<std::string> tables_of(const nn::Graph& graph,
                                   const std::vector<data::Column>& inputs) {
  std::vector<std::string> tables;
  for (const nn::Graph::Embeddings& embeddings : graph.embeddings) {
    for (const data::Column& column : inputs) {
      if (!column.is_number()) tables.push_back(table_name(column, embeddings.role));
    }
  }
  return tables;
}

// An import may have only some of a model's tables.
void check_tables(const Settings& settings, const CheckpointContents& saved) {
  const std::vector<std::string> all =
      tables_of(untrained_model(settings).graph, settings.dataset.schema.fields());
  std::vector<std::string> absent = all;
  std::erase_if(absent, [&](const std::string& name) { return saved.tables.contains(name); });
  require(absent.size() < all.size(),
          "{} has rows for none of this model's tables, which have names such as '{}'",
          saved.info.path, all.front());
  if (!absent.empty())
    log_warning(
        fmt::format("{} has no rows for tables {}", saved.info.path, fmt::join(absent, ", ")));
}

// The tables of the columns that remain are restored. The dense weights are rearranged around the
// others, and their optimizer starts afresh.
void start_with_other_columns(const Settings& settings, const std::string& path, Client& client,
                              const ClientOptions& options, const Progress& progress) {
  const CheckpointContents saved =
      client.read_checkpoint(path, {.variables = true, .progress = progress});
  const Settings before = model_in(saved.info);
  const data::Schema& trained = before.dataset.schema;
  const data::Schema& schema = settings.dataset.schema;
  UntrainedModel source = untrained_model(before);
  UntrainedModel model = untrained_model(settings);
  transfer_weights(with_names(std::move(source.graph), trained),
                   trained_weights(saved, source.weights.size()), with_names(model.graph, schema),
                   model.weights);

  const std::vector<std::string> tables = tables_of(model.graph, inputs_of(schema, trained, true));
  require(!tables.empty(),
          "checkpoint {} was trained on other columns, and has none of this job's ids: it has "
          "[{}], but this job has [{}]",
          path, trained.describe_features(), schema.describe_features());
  client.restore(path, {.version = false, .progress = progress, .tables = tables});
  const Array weights(model.weights);
  declare_dense(settings, client, options, weights).assign(weights.view());
  log_inputs("adds the columns", inputs_of(schema, trained, false));
  log_inputs("leaves out the columns", inputs_of(trained, schema, false));
}

}  // namespace

void warm_start(const Settings& settings, Client& client, const ClientOptions& options,
                const Progress& progress) {
  const CheckpointContents contents =
      client.read_checkpoint(settings.checkpoints.warm_start, {.progress = progress});
  const CheckpointInfo& saved = contents.info;
  require_same_layers(saved, settings);
  const data::Schema& schema = settings.dataset.schema;
  if (schema_in(saved).value_or(schema).describe_features() == schema.describe_features()) {
    check_tables(settings, contents);
    client.restore(saved.path, {.version = false, .progress = progress});
  } else {
    start_with_other_columns(settings, saved.path, client, options, progress);
  }
  log_info("starting from the weights of " + saved.path);
}

}  // namespace hotrow::train
