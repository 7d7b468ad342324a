#include "host/cli/job_data.h"

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/series.h"
#include "host/data/text/infer_schema.h"
#include "host/train/job_record.h"

namespace hotrow::data {
auto fields(protocol::Wire, protocol::Is<Input> auto& m) {
  return std::tie(m.path, m.name, m.may_be_empty);
}
}  // namespace hotrow::data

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

// The chief of a local job gives its workers this, since a pipe can be read only once and a folder
// may gain files meanwhile.
struct SharedData {
  std::vector<data::Input> train_files;
  std::vector<data::Input> test_files;
  std::string schema;
};
auto fields(protocol::Wire, protocol::Is<SharedData> auto& m) {
  return std::tie(m.train_files, m.test_files, m.schema);
}

// Writes it to a file in memory, and adds the flag that names that file to the workers' command.
FileDescriptor share_data(TrainArguments& arguments) {
  const train::Settings& settings = arguments.settings;
  FileDescriptor file(memfd_create("hotrow-data", MFD_CLOEXEC));
  const std::string bytes = protocol::encode(
      SharedData{settings.train_files, settings.test_files, to_json(settings.dataset.schema)});
  if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw IoError("cannot pass the list of files to the workers: " + system_error_text());
  arguments.words.insert(arguments.words.begin(),
                         fmt::format("--shared-data=/proc/{}/fd/{}", getpid(), file.get()));
  return file;
}

void take_shared_data(const std::string& path, train::Settings& settings) {
  std::ifstream file(path);
  auto shared = protocol::decode<SharedData>(std::string(std::istreambuf_iterator(file), {}));
  settings.train_files = std::move(shared.train_files);
  settings.test_files = std::move(shared.test_files);
  settings.dataset.schema = data::schema_from_json(shared.schema);
}

}  // namespace

std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, const job::Node& node) {
  train::Settings& settings = arguments.settings;
  if (settings.generated != 0) return {};
  if (!arguments.shared_data.empty()) {
    take_shared_data(arguments.shared_data, settings);
    settings.dataset.skipped = std::make_shared<data::SkippedLines>(node.worker == 0);
    return {};
  }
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
      require(node.is_local, "on a cluster every worker reads the data, so {} must be a file",
              input.name);
      copies.push_back(spool(input));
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
  log_schema(dataset.schema);
  dataset.check(settings.train_files);
  dataset.check(settings.test_files);
  if (node.is_local && !node.is_alone()) copies.push_back(share_data(arguments));
  return copies;
}

}  // namespace hotrow::cli
