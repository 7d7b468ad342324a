#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <deque>
#include <filesystem>
#include <sstream>

#include "host/base/environment.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/signal_watch.h"
#include "host/cli/commands.h"
#include "host/job/local_servers.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

// Finds the program as a shell would.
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

// Runs a user's command as each worker of a job, beside servers that it starts.
class CommandLauncher {
 public:
  CommandLauncher(const LaunchArguments& arguments, const std::vector<std::string>& command)
      : timeout_(arguments.timeout),
        servers_(own_program(), arguments.all_servers(token_), timeout_, arguments.metrics) {
    for (int rank = 0; rank < arguments.workers; ++rank) {
      const std::map<std::string, std::string> variables = {
          {"HOTROW_SERVERS", fmt::to_string(fmt::join(servers_.addresses(), ","))},
          {"HOTROW_TOKEN", token_},
          {"RANK", std::to_string(rank)},
          {"LOCAL_RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(arguments.workers)},
          {"PYTHONUNBUFFERED", "1"}};
      workers_.emplace_back(Command{command, variables, true}).close_input();
    }
  }

  void run() {
    while (!(save_by_ && save_by_->passed()) && poll_workers()) {
      if (signals_.has_signal()) handle_signal(signals_.wait());
      servers_.check();
    }
    servers_.stop();
    if (was_signalled_ || signals_.has_signal()) throw Interrupted{stop_signal()};
    if (output_failure_) std::rethrow_exception(output_failure_);
  }

 private:
  // Relays a line of each worker, or waits briefly if none has one. Returns false once all have
  // ended, and throws if one has failed.
  bool poll_workers() {
    constexpr int kHealthIntervalMs = 50;  // Nothing signals that a child has stopped.
    std::vector<pollfd> sources{{signals_.descriptor(), POLLIN, 0}};
    bool has_relayed = false;
    bool is_any_running = false;
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
      ChildProcess& worker = workers_[rank];
      // The status tells when a worker has ended, since a child of its may keep the output open.
      is_any_running |= !worker.wait(Deadline(Duration(0)));
      // A failure is reported only after the worker's last lines, which say more than its status.
      if (const std::optional<std::string> line = worker.take_line()) {
        relay(rank, *line);
        has_relayed = true;
      } else if (const auto failure = worker.find_failure(timeout_); failure && !save_by_) {
        while (const auto last = worker.take_line()) relay(rank, *last);
        throw Unavailable(fmt::format("worker {} {}", rank, failure->text));
      }
      if (!worker.output_ended()) sources.push_back({worker.descriptor(), POLLIN, 0});
    }
    if (is_any_running && !has_relayed) poll(sources.data(), sources.size(), kHealthIntervalMs);
    return is_any_running || has_relayed;
  }

  void handle_signal(int signal) {
    if (signal == SIGINT) {
      if (std::exchange(has_had_ctrl_c_, true)) throw Interrupted{signal};
      log_info(fmt::format("the workers have {} to save; a second Ctrl-C leaves at once",
                           describe(timeout_)));
    }
    was_signalled_ = true;
    stop_workers();
  }

  // The terminal or the pipe's reader may have gone, which must not cost the workers their save.
  void relay(std::size_t rank, const std::string& line) {
    if (output_failure_) return;
    try {
      print_raw_line(fmt::format("[worker {}] {}", rank, line));
    } catch (const Error&) {
      output_failure_ = std::current_exception();
      stop_workers();
    }
  }

  // Workers get one SIGTERM whatever the cause, since a second could cut their save short.
  void stop_workers() {
    if (save_by_) return;
    save_by_.emplace(timeout_);
    for (const ChildProcess& worker : workers_) worker.send_signal(SIGTERM);
  }

  Duration timeout_;
  std::string token_ = transport::new_token();
  job::LocalServers servers_;
  // A second Ctrl-C is noted too, so that what the workers have started is killed with them.
  SignalWatch signals_{job_signals(), SignalWatch::SecondCtrlC::kIsNoted};
  std::deque<ChildProcess> workers_;
  // This is set once the workers have been told to stop.
  std::optional<Deadline> save_by_;
  bool was_signalled_ = false;
  bool has_had_ctrl_c_ = false;
  std::exception_ptr output_failure_;
};

}  // namespace

int run(const LaunchArguments& arguments) {
  std::vector<std::string> command = arguments.command;
  require(!command.empty(), "give the command to run, after --");
  command.front() = find_program(command.front());
  CommandLauncher(arguments, command).run();
  return kSucceeded;
}

}  // namespace hotrow::cli
