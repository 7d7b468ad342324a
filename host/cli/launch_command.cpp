#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <sstream>

#include "host/base/environment.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/cli/commands.h"
#include "host/cli/local_servers.h"
#include "host/job/process_group.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

// As a shell would find it.
std::string find_program(const std::string& name) {
  const bool is_path = name.find('/') != std::string::npos;
  std::istringstream folders(is_path ? "." : environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    if (access(path.c_str(), X_OK) == 0 && !is_directory(path)) return path;
  }
  throw InvalidArgument(
      fmt::format("there is no program '{}'{}", name, is_path ? "" : " on the PATH"));
}

// Servers come first among its processes, then workers.
class CommandLauncher {
 public:
  explicit CommandLauncher(const LaunchArguments& arguments)
      : arguments_(arguments),
        servers_(static_cast<std::size_t>(arguments.servers)),
        group_(arguments.timeout) {}

  void run() {
    std::vector<std::string> command = arguments_.command;
    require(!command.empty(), "give the command to run, after --");
    command.front() = find_program(command.front());
    start_workers(command, start_servers());
    relay_output();
    for (std::size_t server = 0; server < servers_; ++server) group_.process(server).close_input();
    for (std::size_t server = 0; server < servers_; ++server) group_.expect_exit(server);
    if (was_signalled_) throw Interrupted{stop_signal()};
    if (output_failure_) std::rethrow_exception(output_failure_);
  }

 private:
  // Returns their addresses.
  std::vector<std::string> start_servers() {
    for (int shard = 0; shard < arguments_.servers; ++shard) {
      group_.start(fmt::format("server {}", shard), serve_command(arguments_, shard, token_));
    }
    std::vector<std::string> addresses(servers_);
    const Deadline deadline = start_deadline(arguments_);
    for (std::size_t server = 0; server < servers_;) {
      if (!addresses[server].empty()) {
        ++server;
      } else if (const auto line = group_.next_line(deadline)) {
        if (is_address(line->text)) addresses[line->process] = line->text;
      } else {
        throw Timeout(
            fmt::format("server {} did not start within {}", server, describe(deadline.timeout())));
      }
    }
    return addresses;
  }

  void start_workers(const std::vector<std::string>& command,
                     const std::vector<std::string>& addresses) {
    for (int rank = 0; rank < arguments_.workers; ++rank) {
      const std::map<std::string, std::string> variables = {
          {"HOTROW_SERVERS", fmt::to_string(fmt::join(addresses, ","))},
          {"HOTROW_TOKEN", token_},
          {"RANK", std::to_string(rank)},
          {"LOCAL_RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(arguments_.workers)},
          {"PYTHONUNBUFFERED", "1"}};
      const std::size_t worker =
          group_.start(fmt::format("worker {}", rank), {command, variables, true});
      group_.allow_end(worker, job::ProcessGroup::End::kSuccess);
      group_.process(worker).close_input();
    }
  }

  // Until the workers have ended, or have had their time to save.
  void relay_output() {
    bool has_had_ctrl_c = false;
    while (true) {
      try {
        const auto line = group_.next_line(grace_.value_or(Deadline(kMaxTimeout)));
        if (!line) return;
        relay(*line);
        if (grace_ && grace_->passed()) return;
      } catch (const Interrupted& interruption) {
        if (interruption.signal == SIGINT) {
          if (std::exchange(has_had_ctrl_c, true)) throw;
          log_info(fmt::format("the workers have {} to save; a second Ctrl-C leaves at once",
                               describe(arguments_.timeout)));
        }
        was_signalled_ = true;
        stop_workers();
      }
    }
  }

  // The terminal or the pipe's reader may have gone, which must not cost the workers their save.
  void relay(const job::ProcessGroup::Line& line) {
    if (output_failure_) return;
    try {
      print_raw_line(fmt::format("[{}] {}", group_.name(line.process), line.text));
    } catch (const Error&) {
      output_failure_ = std::current_exception();
      stop_workers();
    }
  }

  // They get one SIGTERM whatever the cause, since a second could cut their save short.
  void stop_workers() {
    if (grace_) return;
    grace_.emplace(arguments_.timeout);
    for (std::size_t worker = servers_; worker < group_.size(); ++worker) {
      group_.allow_end(worker, job::ProcessGroup::End::kAny);
      group_.process(worker).send_signal(SIGTERM);
    }
  }

  const LaunchArguments& arguments_;
  std::size_t servers_;
  std::string token_ = transport::new_token();
  job::ProcessGroup group_;
  // Set once the workers have been told to stop.
  std::optional<Deadline> grace_;
  bool was_signalled_ = false;
  std::exception_ptr output_failure_;
};

}  // namespace

int run(const LaunchArguments& arguments) {
  CommandLauncher(arguments).run();
  return kSucceeded;
}

}  // namespace hotrow::cli
