#include "host/cli/job_data.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/series.h"
#include "host/data/text/infer_schema.h"
#include "host/train/job_record.h"

namespace hotrow::cli {
namespace {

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

void log_schema(const data::Schema& schema) {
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

}  // namespace

std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, const job::Node& node) {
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
      for (const std::string& copy : arguments.pipe_copies) {
        const std::size_t colon = copy.find(':');
        if (copy.substr(colon + 1) == input.path) input.path = copy.substr(0, colon);
      }
      if (!input.is_pipe()) continue;
      require(node.is_local, "on a cluster every worker reads the data, so {} must be a file",
              input.name);
      const std::string pipe = input.path;
      copies.push_back(spool(input));
      arguments.pipe_copies.push_back(input.path + ":" + pipe);
      arguments.words.insert(arguments.words.begin(),
                             "--pipe-copy=" + arguments.pipe_copies.back());
    }
  }
  const train::CheckpointSettings& wanted = settings.checkpoints;
  require(!node.is_local || wanted.warm_start.empty() ||
              access(wanted.warm_start.c_str(), F_OK) == 0 ||
              access(wanted.folder.c_str(), F_OK) == 0,
          "there is no checkpoint at {}", wanted.warm_start);
  data::Dataset& dataset = settings.dataset;
  const std::optional<data::Schema> inherited = arguments.columns == data::ColumnFlags{}
                                                    ? inherited_schema(settings.checkpoints)
                                                    : std::nullopt;
  dataset.schema =
      inherited ? *inherited : infer_schema(settings.train_files, dataset.text, arguments.columns);
  if (node.is_local && !node.is_chief) {
    // The chief has checked the files, and it is enough that worker 0 logs each bad line.
    dataset.skipped = std::make_shared<data::SkippedLines>(node.worker == 0);
    return copies;
  }
  log_schema(dataset.schema);
  dataset.check(settings.train_files);
  dataset.check(settings.test_files);
  return copies;
}

}  // namespace hotrow::cli
