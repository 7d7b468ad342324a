#include "host/cli/local_job.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <iostream>

#include "host/cli/job_data.h"
#include "host/cli/json_line.h"
#include "host/cli/report.h"
#include "host/cli/shard_host.h"
#include "host/cluster/process_group.h"
#include "host/core/environment.h"
#include "host/core/errors.h"
#include "host/core/log.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

using Json = nlohmann::ordered_json;

// After one worker fails, the others get this long to say what they saw.
constexpr Duration kGracePeriod{500};

void send(const Json& message) { print_line(json_line(message)); }

class Launcher {
 public:
  explicit Launcher(const TrainArguments& arguments)
      : arguments_(arguments),
        workers_(static_cast<std::size_t>(arguments.workers)),
        total_(workers_ + static_cast<std::size_t>(arguments.servers)),
        group_(arguments.timeout) {}

  std::string run() {
    start_processes();
    const std::vector<std::string> ready =
        collect("ready", total_, Deadline(std::max(kStartTimeout, arguments_.timeout)));
    const std::size_t first_shard = arguments_.servers == 0 ? 0 : workers_;
    Json addresses = Json::array();
    for (std::size_t process = first_shard; process < total_; ++process) {
      group_.name(process) += " at " + ready[process];
      addresses.push_back(ready[process]);
    }
    const Json job{{"servers", addresses}, {"data", describe_data(arguments_.settings)}};
    for (std::size_t rank = 0; rank < workers_; ++rank) group_.process(rank).write_line(job.dump());
    is_training_ = true;
    // Training takes as long as it takes. Each wait within it has a deadline of its own.
    std::string report = collect("done", workers_, Deadline(kMaxTimeout)).front();
    stop_processes();
    return report;
  }

 private:
  void start_processes() {
    const std::string program = cluster::own_program();
    // With the user's, `hotrow status` can reach the shards.
    std::string token = transport::token_or_default("");
    if (token.empty()) token = transport::new_token();
    std::map<std::string, std::string> environment{{"HOTROW_TOKEN", token}};
    // Left to itself, NCCL listens on any interface but loopback.
    if (hotrow::environment("NCCL_SOCKET_IFNAME").empty()) environment["NCCL_SOCKET_IFNAME"] = "lo";
    for (int rank = 0; rank < arguments_.workers; ++rank) {
      std::vector<std::string> words{program, "train", "--as-worker", std::to_string(rank)};
      words.insert(words.end(), arguments_.words.begin(), arguments_.words.end());
      group_.start(fmt::format("worker {}", rank), {words, environment});
    }
    for (int shard = 0; shard < arguments_.servers; ++shard) {
      group_.start(fmt::format("server {}", shard), serve_command(arguments_, shard, token));
    }
  }

  // A job with checkpoints passes SIGTERM on to its workers, which then say when they have stopped.
  std::optional<cluster::ProcessGroup::Line> next_line(const Deadline& deadline) {
    while (true) {
      try {
        return group_.next_line(deadline);
      } catch (const cluster::Interrupted& interruption) {
        if (interruption.signal != SIGTERM || !is_training_ ||
            arguments_.settings.checkpoints.folder.empty())
          throw;
        for (std::size_t rank = 0; rank < workers_; ++rank)
          group_.process(rank).send_signal(SIGTERM);
      }
    }
  }

  // Libraries write to standard output too: NCCL does, under NCCL_DEBUG.
  Json parse(const cluster::ProcessGroup::Line& line) {
    if (line.process >= workers_ && line.text.starts_with("127.0.0.1:")) {
      return {{"ready", line.text}};
    }
    Json message = Json::parse(line.text, nullptr, false);
    if (message.contains("stopped")) throw cluster::Interrupted{SIGTERM};
    if (message.is_object()) return message;
    log_info(group_.name(line.process) + ": " + line.text);
    return Json::object();
  }

  // The value of `field` from each of the first `count` processes.
  std::vector<std::string> collect(const char* field, std::size_t count, const Deadline& deadline) {
    std::map<std::size_t, std::string> values;
    while (values.size() < count) {
      const auto line = next_line(deadline);
      if (!line) {
        std::size_t silent = 0;
        while (values.contains(silent)) ++silent;
        throw Timeout(fmt::format("{} was not {} within {}", group_.name(silent), field,
                                  describe(deadline.timeout())));
      }
      const Json message = parse(*line);
      if (message.contains("error")) fail(line->process, message);
      if (message.contains(field)) values[line->process] = message[field];
    }
    std::vector<std::string> in_order;
    in_order.reserve(count);
    for (auto& [process, value] : values) in_order.push_back(std::move(value));
    return in_order;
  }

  // One failure sets off others, and the first to be reported need not be the cause. A process
  // that has died or stopped explains the most, and then any error that is not about a peer.
  [[noreturn]] void fail(std::size_t process, Json message) {
    const Deadline grace(kGracePeriod);
    while (blames_peer(message["code"].get<ErrorCode>())) {
      group_.check_none_stopped();
      const auto line = next_line(grace);
      if (!line) break;
      const Json other = parse(*line);
      if (!other.contains("error")) continue;
      log_error(fmt::format("worker {}: {}", process, message["error"].get<std::string>()));
      process = line->process;
      message = other;
    }
    const auto code = message["code"].get<ErrorCode>();
    const std::string prefix =
        code == ErrorCode::kInvalidArgument ? "" : fmt::format("worker {}: ", process);
    throw_error(code, prefix + message["error"].get<std::string>());
  }

  void stop_processes() {
    for (std::size_t process = 0; process < total_; ++process)
      group_.process(process).close_input();
    for (std::size_t process = 0; process < total_; ++process) group_.expect_exit(process);
  }

  const TrainArguments& arguments_;
  // Workers come first among the processes, then servers.
  std::size_t workers_;
  std::size_t total_;
  cluster::ProcessGroup group_;
  bool is_training_ = false;
};

std::string run_worker(const TrainArguments& arguments, const ClientOptions& options,
                       const std::optional<cluster::SignalWatch>& termination) {
  try {
    const auto is_told_to_stop = [&] { return termination && termination->has_signal(); };
    return format_report(train::run_worker(arguments.settings, options, is_told_to_stop),
                         arguments);
  } catch (const train::Stopped&) {
    throw cluster::Interrupted{SIGTERM};
  }
}

std::optional<cluster::SignalWatch> watch_for_termination(const TrainArguments& arguments) {
  if (arguments.settings.checkpoints.folder.empty()) return std::nullopt;
  return std::make_optional<cluster::SignalWatch>(std::vector{SIGTERM});
}

std::string work(TrainArguments arguments, int rank, std::optional<ShardHost>& shard,
                 const std::optional<cluster::SignalWatch>& termination) {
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
  return run_worker(arguments, options, termination);
}

}  // namespace

std::string train_here(const TrainArguments& arguments, const ClientOptions& options) {
  return run_worker(arguments, options, watch_for_termination(arguments));
}

std::string launch_job(const TrainArguments& arguments) { return Launcher(arguments).run(); }

int run_launched_worker(const TrainArguments& arguments, int rank) {
  set_log_name(fmt::format("worker {}", rank));
  const std::optional<cluster::SignalWatch> termination = watch_for_termination(arguments);
  std::optional<ShardHost> shard;
  int status = kSucceeded;
  try {
    send({{"done", work(arguments, rank, shard, termination)}});
  } catch (const cluster::Interrupted&) {
    send({{"stopped", true}});
  } catch (const std::exception& error) {
    send({{"error", error.what()}, {"code", code_of(error)}});
    status = kFailed;
  }
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return status;
}

}  // namespace hotrow::cli
