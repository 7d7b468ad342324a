#include <unistd.h>

#include <algorithm>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/base/require.h"
#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/series_lock.h"
#include "host/cli/job_data.h"
#include "host/cli/output_files.h"
#include "host/cli/page/report_page.h"
#include "host/cli/report.h"
#include "host/train/train_job.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

using checkpoint::Path;
using checkpoint::Storage;

// Servers use only paths below their data folder, so it must hold both checkpoint folders.
TrainArguments with_data_folder(TrainArguments arguments) {
  train::CheckpointSettings& checkpoints = arguments.settings.checkpoints;
  Path common;
  if (!checkpoints.folder.empty())
    common = checkpoints.folder = Storage::anywhere().resolve(checkpoints.folder);
  if (!checkpoints.warm_start.empty()) {
    checkpoints.warm_start = Storage::anywhere().resolve(checkpoints.warm_start);
    Path around = Path(checkpoints.warm_start).parent_path();  // It may build on siblings.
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

}  // namespace

int run(const TrainArguments& given) {
  const job::Node node = job::find_training_node(given.cluster, given.servers, given.workers);
  job::ignore_cluster_environment();
  TrainArguments arguments = with_data_folder(given);
  arguments.servers = node.servers;
  arguments.workers = node.workers;
  arguments.settings.dense_options.cpu_threads = arguments.dense_threads(node.is_local);
  const train::Settings& settings = arguments.settings;
  require(!arguments.train_paths.empty() || settings.generated != 0,
          "name the files to train on, or use --generate N");
  require(settings.eval_steps == 0 || settings.generated != 0 || !arguments.test_paths.empty(),
          "--eval-steps needs --test");
  settings.check(arguments.updates);
  check_outputs(arguments);
  arguments.worker(0);  // This throws if the device is not there.
  if (!node.is_local || !node.is_chief) {
    set_log_name(node.name());
  } else if (!node.is_alone() && transport::token_or_default("").empty()) {
    setenv("HOTROW_TOKEN", transport::new_token().c_str(), 1);  // Its processes inherit it.
  }

  std::vector<FileDescriptor> open_inputs;
  if (node.worker ||
      (node.is_chief && (node.is_local || hands_out_batches(settings, arguments.updates, node))))
    open_inputs = prepare_data(arguments, node);
  if (node.is_chief) check_folder(settings.checkpoints.folder, !node.is_local);
  if (node.is_local ? node.is_chief : node.is_chief || node.worker)
    check_report_path(settings.report_file);
  const std::string result = run_job(settings, arguments, node, [&](const train::Report& report) {
    // A finished job that is run again has no curves to show, so it keeps the page that has them.
    const bool keeps_page =
        report.steps == report.resumed_steps && has_contents(settings.report_file);
    if (keeps_page)
      log_info("this run took no steps, so " + settings.report_file + " stays as it is");
    if (report.is_complete && !settings.report_file.empty() && !keeps_page)
      write_report_page(settings.report_file, report_page(report, settings));
    return format_report(report, arguments);
  });
  if (node.is_chief) print_line(result);
  return kSucceeded;
}

}  // namespace hotrow::cli
