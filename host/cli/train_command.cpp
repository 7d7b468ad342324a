#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "host/checkpoint/checkpoint.h"
#include "host/cli/commands.h"
#include "host/cli/local_job.h"
#include "host/core/errors.h"
#include "host/core/file_descriptor.h"
#include "host/core/require.h"
#include "host/data/criteo.h"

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

// Keeps other jobs out of the folder while it is open, where the file system has locks.
FileDescriptor claim_folder(const std::string& path) {
  if (path.empty()) return {};
  try {
    require(!is_committed(Storage::anywhere().create(path)),
            "{} is one checkpoint: give --checkpoint-dir the folder above it, or give it to "
            "--warm-start",
            path);
  } catch (const IoError& error) {
    throw InvalidArgument(error.what());
  }
  if (access(path.c_str(), W_OK) != 0) {
    throw InvalidArgument(fmt::format("cannot write to {}: {}", path, system_error_text()));
  }
  FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const bool is_taken = flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!is_taken, "another job is using {}", path);
  return folder;
}

int run_job(const TrainArguments& arguments) {
  if (arguments.rank) return run_launched_worker(arguments, *arguments.rank);
  const train::Settings& settings = arguments.settings;
  if (settings.train_files.empty() && settings.generated == 0) {
    throw InvalidArgument("name the files to train on, or use --generate N");
  }
  settings.check(arguments.updates);
  data::check_criteo_files(settings.train_files);
  data::check_criteo_files(settings.test_files);
  const ClientOptions first_worker = arguments.worker(0);  // Throws if the device is not there.
  const FileDescriptor claim = claim_folder(settings.checkpoints.folder);
  if (arguments.servers == 0 && arguments.workers == 1) {
    print_line(train_here(arguments, first_worker));
  } else {
    print_line(launch_job(arguments));
  }
  return kSucceeded;
}

}  // namespace

int run(const TrainArguments& arguments) {
  ignore_cluster_environment();
  return run_job(with_data_folder(arguments));
}

}  // namespace hotrow::cli
