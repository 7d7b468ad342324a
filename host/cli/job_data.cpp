#include "host/cli/job_data.h"

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/series.h"
#include "host/data/amount_scales.h"
#include "host/data/inspection.h"
#include "host/device/open_device.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/data_messages.h"
#include "host/train/generated_data.h"

namespace hotrow::cli {
namespace {

std::optional<data::Schema> schema_of_newest(const std::string& path) {
  try {
    if (!path.empty())
      return train::schema_in(info_of(open_newest(checkpoint::Storage::anywhere(), path).own()));
  } catch (const Error& error) {
    log_debug(error.what());  // If that matters, the restore says so.
  }
  return std::nullopt;
}

// A job that resumes or has a warm start reads its files as the checkpoint's were read, whatever
// their first rows now suggest. Only flags and new columns add to that.
data::Schema choose_schema(const TrainArguments& arguments, const data::Schema* source,
                           bool resumes) {
  const train::Settings& settings = arguments.settings;
  data::TextOptions text = settings.dataset.text;
  if (source != nullptr && !settings.checkpoints.warm_start.empty()) {
    if (text.decimal == data::Decimal::kUnstated) text.decimal = source->decimal;
    if (arguments.columns == data::ColumnFlags{} &&
        (resumes || !has_other_columns(settings.train_files, text, *source)))
      return *source;
  }
  return infer_schema(settings.train_files, text, arguments.columns, source);
}

void log_schema(const data::Schema& schema) {
  log_info(schema.describe_targets());
  if (schema.columns == data::criteo_schema().columns)
    return log_info("Criteo's columns: the counts I1 to I13, and the ids C1 to C26");
  log_info(schema.describe_features());
  std::vector<std::string> ignored;
  std::vector<std::string> in_order;
  for (const data::Column& column : schema.columns) {
    in_order.push_back(printable(column.name));
    if (column.role == data::Role::kIgnored) ignored.push_back(in_order.back());
  }
  if (!ignored.empty()) log_info(fmt::format("ignored: {}", fmt::join(ignored, ", ")));
  if (!schema.has_names && schema.format == data::Format::kTable)
    log_info(fmt::format("with no header, the columns are named {}", fmt::join(in_order, ", ")));
}

// This is all that a worker needs to know of the data before it reads its share. The chief of a
// local job gives it to its workers, since a pipe can be read only once and a folder may gain
// files.
struct KnownData {
  std::vector<data::Input> train_files;
  std::vector<data::Input> test_files;
  std::string schema;
  bool is_training_small = false;
  bool is_test_small = false;
};
auto fields(protocol::Wire, protocol::Is<KnownData> auto& m) {
  return std::tie(m.train_files, m.test_files, m.schema, m.is_training_small, m.is_test_small);
}

// Writes it to a file in memory, and adds the flag that names that file to the workers' command.
FileDescriptor share_data(const KnownData& known, TrainArguments& arguments) {
  FileDescriptor file(memfd_create("hotrow-data", MFD_CLOEXEC));
  const std::string bytes = protocol::encode(known);
  if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw IoError("cannot pass the list of files to the workers: " + system_error_text());
  arguments.words.insert(arguments.words.begin(),
                         fmt::format("--shared-data=/proc/{}/fd/{}", getpid(), file.get()));
  return file;
}

KnownData read_shared_data(const std::string& path) {
  std::ifstream file(path);
  return protocol::decode<KnownData>(std::string(std::istreambuf_iterator(file), {}));
}

// Sets the job's files, and returns the copies of those that are pipes.
std::vector<FileDescriptor> list_files(TrainArguments& arguments, const job::Node& node) {
  require(std::ranges::count(arguments.train_paths, "-") +
                  std::ranges::count(arguments.test_paths, "-") <=
              1,
          "standard input, '-', can be named only once");
  train::Settings& settings = arguments.settings;
  settings.train_files = data::list_inputs(arguments.train_paths);
  settings.test_files = data::list_inputs(arguments.test_paths);
  std::vector<FileDescriptor> copies;
  for (auto* const inputs : {&settings.train_files, &settings.test_files}) {
    for (data::Input& input : *inputs) {
      if (!data::is_pipe(input.path)) continue;
      require(node.is_local, "on a cluster each worker opens the data, so {} must be a file",
              input.name);
      copies.push_back(
          spool(reading(input, [&] { return data::ByteStream::open(input.path); }), input));
    }
  }
  return copies;
}

KnownData look_at_files(const TrainArguments& arguments, const job::Node& node) {
  const train::Settings& settings = arguments.settings;
  const train::CheckpointSettings& wanted = settings.checkpoints;
  require(!node.is_local || wanted.warm_start.empty() ||
              access(wanted.warm_start.c_str(), F_OK) == 0 ||
              access(wanted.folder.c_str(), F_OK) == 0,
          "there is no checkpoint at {}", wanted.warm_start);
  data::Dataset dataset = settings.dataset;
  const std::optional<data::Schema> resumed = schema_of_newest(wanted.folder);
  const std::optional<data::Schema> source =
      resumed ? resumed : schema_of_newest(wanted.warm_start);
  dataset.schema = choose_schema(arguments, source ? &*source : nullptr, resumed.has_value());
  log_schema(dataset.schema);
  // The workers log the lines that are skipped.
  dataset = dataset.without_log();
  data::Inspector inspector{settings.read_threads};
  if (!node.is_local) {
    inspector.index = static_cast<std::size_t>(node.worker.value_or(0));
    inspector.count = static_cast<std::size_t>(node.workers);
  }
  KnownData known{settings.train_files, settings.test_files, ""};
  inspect(dataset, known.train_files, inspector);
  inspect(dataset, known.test_files, inspector);
  set_amount_scales(dataset, source ? &*source : nullptr, known.train_files, settings.read_threads);
  known.schema = to_json(dataset.schema);
  known.is_training_small =
      has_at_most(std::max<std::uint64_t>(data::kSmallRows, settings.shuffle_buffer), dataset,
                  known.train_files, settings.read_threads);
  known.is_test_small =
      has_at_most(data::kSmallRows, dataset, known.test_files, settings.read_threads);
  return known;
}

void use_files(const KnownData& known, train::Settings& settings, const job::Node& node) {
  settings.train_files = known.train_files;
  settings.test_files = known.test_files;
  settings.dataset.schema = data::schema_from_json(known.schema);
  const auto source_of = [&](const std::vector<data::Input>& inputs, bool are_small) {
    // Every worker reads all of small inputs, so only one need tell of their bad lines.
    const bool logs = !are_small || !node.is_local || node.worker == 0;
    return make_file_source(logs ? settings.dataset : settings.dataset.without_log(), inputs,
                            are_small);
  };
  settings.train_data = source_of(known.train_files, known.is_training_small);
  settings.test_data = source_of(known.test_files, known.is_test_small);
}

}  // namespace

std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, const job::Node& node) {
  train::Settings& settings = arguments.settings;
  settings.read_threads = resolve_threads(arguments.threads);
  if (settings.generated != 0) {
    const data::ColumnFlags& columns = arguments.columns;
    require(columns.labels.empty() && columns.weight.empty() &&
                std::ranges::count(columns.losses, data::Loss::kSquared) == 0,
            "--generate draws unweighted clicks, so --label, --loss and --weight do not apply");
    use_generated_data(settings);
    return {};
  }
  if (!arguments.shared_data.empty()) {
    use_files(read_shared_data(arguments.shared_data), settings, node);
    return {};
  }
  std::vector<FileDescriptor> copies = list_files(arguments, node);
  const KnownData known = look_at_files(arguments, node);
  use_files(known, settings, node);
  if (node.is_local && !node.is_alone()) copies.push_back(share_data(known, arguments));
  return copies;
}

}  // namespace hotrow::cli
