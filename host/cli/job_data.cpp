#include "host/cli/job_data.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/series.h"
#include "host/data/text/infer_schema.h"
#include "host/train/job_record.h"

namespace hotrow::cli {
namespace {

using Json = nlohmann::ordered_json;

// A warm start reads its new files as the old ones were read, whatever their first rows suggest.
std::optional<data::Schema> inherited_schema(const train::CheckpointSettings& checkpoints) {
  if (checkpoints.warm_start.empty()) return std::nullopt;
  for (const std::string& path : {checkpoints.folder, checkpoints.warm_start}) {
    try {
      if (!path.empty())
        return train::schema_in(info_of(open_newest(checkpoint::Storage::anywhere(), path).own()));
    } catch (const Error& error) {
      log_debug(error.what());  // If that matters, the restore says so.
    }
  }
  return std::nullopt;
}

void announce(const data::Schema& schema) {
  log_info("a click is where " + schema.describe_label());
  if (schema.columns == data::criteo_schema().columns)
    return log_info("Criteo's columns: the counts I1 to I13, and the ids C1 to C26");
  log_info(schema.describe_features());
  std::vector<std::string> ignored;
  std::vector<std::string> in_order;
  for (const auto& [name, role] : schema.columns) {
    in_order.push_back(printable(name));
    if (role == data::Role::kIgnored) ignored.push_back(in_order.back());
  }
  if (!ignored.empty()) log_info(fmt::format("ignored: {}", fmt::join(ignored, ", ")));
  if (!schema.has_names && schema.format == data::Format::kTable)
    log_info(fmt::format("with no header, the columns are named {}", fmt::join(in_order, ", ")));
}

// Paths need not be UTF-8, as JSON's strings must.
std::vector<char> bytes_of(const std::string& text) { return {text.begin(), text.end()}; }
std::string text_of(const std::vector<char>& bytes) { return {bytes.begin(), bytes.end()}; }

Json describe_inputs(const std::vector<data::Input>& inputs) {
  Json all = Json::array();
  for (const auto& [path, name, may_be_empty] : inputs)
    all.push_back({bytes_of(path), bytes_of(name), may_be_empty});
  return all;
}

std::vector<data::Input> inputs_in(const Json& described) {
  std::vector<data::Input> inputs;
  for (const Json& each : described)
    inputs.push_back({text_of(each[0]), text_of(each[1]), each[2]});
  return inputs;
}

}  // namespace

std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, bool is_on_cluster) {
  train::Settings& settings = arguments.settings;
  if (settings.generated != 0) return {};
  require(std::ranges::count(arguments.train_paths, "-") +
                  std::ranges::count(arguments.test_paths, "-") <=
              1,
          "standard input, '-', can be named only once");
  settings.train_files = data::list_inputs(arguments.train_paths);
  settings.test_files = data::list_inputs(arguments.test_paths);
  std::vector<FileDescriptor> copies;
  for (auto* const inputs : {&settings.train_files, &settings.test_files}) {
    for (data::Input& input : *inputs) {
      if (!input.is_pipe()) continue;
      require(!is_on_cluster, "on a cluster every worker reads the data, so {} must be a file",
              input.name);
      copies.push_back(spool(input));
    }
  }
  const train::CheckpointSettings& wanted = settings.checkpoints;
  require(is_on_cluster || wanted.warm_start.empty() ||
              access(wanted.warm_start.c_str(), F_OK) == 0 ||
              access(wanted.folder.c_str(), F_OK) == 0,
          "there is no checkpoint at {}", wanted.warm_start);
  data::Dataset& dataset = settings.dataset;
  const std::optional<data::Schema> inherited = arguments.columns == data::ColumnFlags{}
                                                    ? inherited_schema(settings.checkpoints)
                                                    : std::nullopt;
  dataset.schema =
      inherited ? *inherited : infer_schema(settings.train_files, dataset.text, arguments.columns);
  announce(dataset.schema);
  dataset.check(settings.train_files);
  dataset.check(settings.test_files);
  return copies;
}

Json describe_data(const train::Settings& settings) {
  return {{"train", describe_inputs(settings.train_files)},
          {"test", describe_inputs(settings.test_files)},
          {"schema", to_json(settings.dataset.schema)}};
}

void adopt_data(const Json& described, train::Settings& settings) {
  settings.train_files = inputs_in(described.at("train"));
  settings.test_files = inputs_in(described.at("test"));
  settings.dataset.schema = data::schema_from_json(described.at("schema"));
}

}  // namespace hotrow::cli
