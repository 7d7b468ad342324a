#include <cstdlib>

#include "host/cli/commands.h"
#include "host/cli/local_job.h"
#include "host/cli/report.h"
#include "host/data/criteo.h"
#include "host/device/open_device.h"
#include "hotrow/error.h"

namespace hotrow::cli {

int run(const TrainArguments& arguments) {
  // The flags alone say where this job's tables live, whatever cluster the shell points at.
  unsetenv("HOTROW_SERVERS");
  unsetenv("WORLD_SIZE");
  if (arguments.rank) return run_launched_worker(arguments, *arguments.rank);

  const train::Settings& settings = arguments.settings;
  if (settings.train_files.empty() && settings.generated == 0) {
    throw InvalidArgument("name the files to train on, or use --generate N");
  }
  data::check_criteo_files(settings.train_files);
  data::check_criteo_files(settings.test_files);
  const std::string device = resolve_device(arguments.device);

  if (arguments.servers == 0 && arguments.workers == 1) {
    const ClientOptions embedded{.device = device, .threads = arguments.threads};
    print_line(format_report(train::run_worker(settings, embedded), arguments));
  } else {
    print_line(launch_job(arguments));
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
