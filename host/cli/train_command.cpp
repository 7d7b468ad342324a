#include "host/cli/commands.h"
#include "host/cli/local_job.h"
#include "host/cli/report.h"
#include "host/data/criteo.h"
#include "hotrow/error.h"

namespace hotrow::cli {

int run(const TrainArguments& arguments) {
  ignore_cluster_environment();
  if (arguments.rank) return run_launched_worker(arguments, *arguments.rank);

  const train::Settings& settings = arguments.settings;
  if (settings.train_files.empty() && settings.generated == 0) {
    throw InvalidArgument("name the files to train on, or use --generate N");
  }
  settings.check(arguments.updates);
  data::check_criteo_files(settings.train_files);
  data::check_criteo_files(settings.test_files);
  const ClientOptions first_worker = arguments.worker(0);  // Throws if the device is not there.

  if (arguments.servers == 0 && arguments.workers == 1) {
    print_line(format_report(train::run_worker(settings, first_worker), arguments));
  } else {
    print_line(launch_job(arguments));
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
