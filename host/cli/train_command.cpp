#include <unistd.h>

#include <algorithm>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"
#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/series_lock.h"
#include "host/cli/cluster_job.h"
#include "host/cli/job_data.h"
#include "host/cli/local_job.h"
#include "host/cli/output_files.h"

namespace hotrow::cli {
namespace {

using checkpoint::Path;
using checkpoint::Storage;

// Servers take paths as relative to their data folder, which must have both below it.
TrainArguments with_data_folder(TrainArguments arguments) {
  train::CheckpointSettings& checkpoints = arguments.settings.checkpoints;
  Path common;
  if (!checkpoints.folder.empty())
    common = checkpoints.folder = Storage::anywhere().resolve(checkpoints.folder);
  if (!checkpoints.warm_start.empty()) {
    checkpoints.warm_start = Storage::anywhere().resolve(checkpoints.warm_start);
    Path around = Path(checkpoints.warm_start).parent_path();  // where its parents are
    while (!Storage::anywhere().find(around) ||
           (!common.empty() && std::ranges::mismatch(around, common).in1 != around.end())) {
      around = around.parent_path();
    }
    common = around;
  }
  arguments.data_dir = common;
  return arguments;
}

// Refuses a folder that the job could not save in, before any process is started. Shard 0 locks it
// for good when the job resumes, so on a cluster a restarted chief may find its own job's lock.
void check_folder(const std::string& path, bool is_on_cluster) try {
  if (path.empty()) return;
  const checkpoint::Folder folder = Storage::anywhere().create(path);
  require(!is_committed(folder),
          "{} is one checkpoint: give --checkpoint-dir the folder above it, or give it to "
          "--warm-start",
          path);
  if (access(path.c_str(), W_OK) != 0) {
    throw InvalidArgument(fmt::format("cannot write to {}: {}", path, system_error_text()));
  }
  if (!is_on_cluster) std::ignore = checkpoint::SeriesLock(folder);
} catch (const IoError& error) {
  throw InvalidArgument(error.what());
}

int run_job(TrainArguments arguments, const std::optional<Node>& node) {
  const train::Settings& settings = arguments.settings;
  require(!arguments.train_paths.empty() || settings.generated != 0,
          "name the files to train on, or use --generate N");
  require(settings.eval_steps == 0 || settings.generated != 0 || !arguments.test_paths.empty(),
          "--eval-steps needs --test");
  settings.check(arguments.updates);
  check_outputs(arguments);
  const ClientOptions first_worker = arguments.worker(0);  // Throws if the device is not there.
  std::vector<FileDescriptor> pipe_copies;
  if (!node || node->worker || (node->is_chief && hands_out_batches(arguments)))
    pipe_copies = prepare_data(arguments, node.has_value());
  const bool is_in_charge = !node || node->is_chief;
  if (is_in_charge) check_folder(settings.checkpoints.folder, node.has_value());
  std::string report;
  if (node) {
    report = train_on_cluster(arguments, *node);
  } else if (arguments.servers == 0 && arguments.workers == 1) {
    require(arguments.metrics.empty(), "--metrics needs --servers, or several --workers");
    report = train_here(arguments, first_worker);
  } else {
    report = launch_job(arguments);
  }
  if (is_in_charge) print_line(report);
  return kSucceeded;
}

}  // namespace

int run(const TrainArguments& arguments) {
  if (arguments.rank) return run_launched_worker(with_data_folder(arguments), *arguments.rank);
  const std::optional<Node> node =
      find_training_node(arguments.cluster, arguments.servers, arguments.workers);
  ignore_cluster_environment();
  return run_job(with_data_folder(arguments), node);
}

}  // namespace hotrow::cli
