#include "host/cli/local_job.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/cli/job_data.h"
#include "host/cli/local_servers.h"
#include "host/cli/stop_request.h"
#include "host/job/process_group.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

using Json = nlohmann::ordered_json;

// After one worker fails, the others get this long to say what they saw.
constexpr Duration kGracePeriod{500};

class Launcher {
 public:
  explicit Launcher(const TrainArguments& arguments)
      : arguments_(arguments),
        workers_(static_cast<std::size_t>(arguments.workers)),
        total_(workers_ + static_cast<std::size_t>(arguments.servers)),
        group_(arguments.timeout) {}

  std::string run() {
    start_processes();
    const std::vector<std::string> ready = collect("ready", total_, start_deadline(arguments_));
    const std::size_t first_shard = arguments_.servers == 0 ? 0 : workers_;
    Json addresses = Json::array();
    for (std::size_t process = first_shard; process < total_; ++process) {
      group_.name(process) += " at " + ready[process];
      addresses.push_back(ready[process]);
    }
    const Json job{{"servers", addresses}, {"data", describe_data(arguments_.settings)}};
    for (std::size_t rank = 0; rank < workers_; ++rank)
      group_.process(rank).write_line(job.dump(), start_deadline(arguments_));
    is_training_ = true;
    // Training takes as long as it takes. Each wait within it has a deadline of its own.
    std::string report = collect("done", workers_, Deadline(kMaxTimeout)).front();
    stop_processes();
    return report;
  }

 private:
  void start_processes() {
    const std::string program = own_program();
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

  // A job with checkpoints passes a signal on to its workers as SIGTERM, and they then say when
  // they have stopped.
  std::optional<job::ProcessGroup::Line> next_line(const Deadline& deadline) {
    while (true) {
      try {
        return group_.next_line(deadline);
      } catch (const Interrupted& interruption) {
        if (!is_training_ || arguments_.settings.checkpoints.folder.empty()) throw;
        if (interruption.signal == SIGINT) {
          if (std::exchange(has_had_ctrl_c_, true)) throw;
          announce_ctrl_c();
        }
        for (std::size_t rank = 0; rank < workers_; ++rank)
          group_.process(rank).send_signal(SIGTERM);
      }
    }
  }

  // Libraries write to standard output too: NCCL does, under NCCL_DEBUG.
  Json parse(const job::ProcessGroup::Line& line) {
    if (line.process >= workers_ && is_address(line.text)) {
      return {{"ready", line.text}};
    }
    Json message = Json::parse(line.text, nullptr, false);
    if (message.contains("stopped")) throw Interrupted{stop_signal()};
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
  job::ProcessGroup group_;
  bool is_training_ = false;
  bool has_had_ctrl_c_ = false;
};

}  // namespace

std::string launch_job(const TrainArguments& arguments) { return Launcher(arguments).run(); }

}  // namespace hotrow::cli
