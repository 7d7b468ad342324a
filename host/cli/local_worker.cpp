#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <iostream>

#include "host/base/errors.h"
#include "host/cli/job_data.h"
#include "host/cli/json_line.h"
#include "host/cli/local_job.h"
#include "host/cli/report.h"
#include "host/cli/shard_host.h"
#include "host/cli/stop_request.h"

namespace hotrow::cli {
namespace {

using Json = nlohmann::ordered_json;

void send(const Json& message) { print_line(json_line(message)); }

std::string run_worker(const TrainArguments& arguments, const ClientOptions& options,
                       const StopRequest& stop) {
  try {
    const auto is_told_to_stop = [&] { return stop.has_come(); };
    return format_report(train::run_worker(arguments.settings, options, is_told_to_stop),
                         arguments);
  } catch (const train::Stopped&) {
    throw Interrupted{stop_signal()};
  }
}

std::string work(TrainArguments arguments, int rank, std::optional<ShardHost>& shard,
                 const StopRequest& stop) {
  ClientOptions options = arguments.worker(rank);
  if (arguments.servers == 0) {
    options.local_server =
        &shard.emplace(arguments.hosted_shard(rank), shifted_port(arguments.metrics, rank))
             .server();
  }
  log_info(fmt::format("working on {} (process {})", options.device, getpid()));
  send({{"ready", shard ? shard->server().address() : ""}});
  std::string line;
  if (!std::getline(std::cin, line)) throw Unavailable("the launcher has gone");
  const Json job = Json::parse(line);
  job.at("servers").get_to(options.servers);
  adopt_data(job.at("data"), arguments.settings);
  arguments.settings.dataset.skipped = std::make_shared<data::SkippedLines>(rank == 0);
  return run_worker(arguments, options, stop);
}

}  // namespace

std::string train_here(const TrainArguments& arguments, const ClientOptions& options) {
  return run_worker(arguments, options, StopRequest(arguments.settings));
}

int run_launched_worker(const TrainArguments& arguments, int rank) {
  set_log_name(fmt::format("worker {}", rank));
  const StopRequest stop(arguments.settings);
  std::optional<ShardHost> shard;
  int status = kSucceeded;
  try {
    send({{"done", work(arguments, rank, shard, stop)}});
  } catch (const Interrupted&) {
    send({{"stopped", true}});
  } catch (const std::exception& error) {
    send({{"error", error.what()}, {"code", code_of(error)}});
    status = kFailed;
  }
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return status;
}

}  // namespace hotrow::cli
