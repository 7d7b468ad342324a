#include "host/job/local_processes.h"

#include <fmt/format.h>

#include "host/base/log.h"
#include "host/job/local_servers.h"

namespace hotrow::job {

LocalProcesses::LocalProcesses(const Layout& layout, const std::vector<std::string>& words,
                               const std::string& chief, bool can_save, int max_restarts)
    : timeout_(layout.timeout), max_restarts_(max_restarts) {
  const auto start = [&](const std::string& role, int count, bool is_replaceable) {
    for (int index = 0; index < count; ++index) {
      const std::string number = std::to_string(index);
      Command command{
          {own_program(), "train", "--local", "--chief", chief, "--role", role, "--index", number}};
      command.arguments.insert(command.arguments.end(), words.begin(), words.end());
      children_.push_back({fmt::format("{} {}", role, index), command, is_replaceable});
    }
  };
  // With no checkpoint, a lost shard cannot be restored, and a lost worker only by another worker.
  start("worker", layout.workers, can_save || (layout.servers != 0 && layout.workers > 1));
  start("server", layout.servers, can_save);
}

void LocalProcesses::log_output() {
  for (const Child& child : children_) {
    while (const auto line = child.process->take_line()) log_info(child.name + ": " + *line);
  }
}

std::optional<Error> LocalProcesses::restart_failed() {
  for (Child& child : children_) {
    std::optional<ChildProcess::Failure> failure = child.process->find_failure(timeout_);
    if (!failure) continue;
    const bool is_out_of_tries = child.restarts++ == max_restarts_;
    if (is_out_of_tries) failure->text += ", and --attempts allows it no more restarts";
    // One that has exited by itself has met an error, which it would only meet again.
    if (failure->exit_status != 0 || !child.is_replaceable || is_out_of_tries)
      return error_of(child.name, *failure);
    log_warning(child.name + " " + failure->text + ", so it is started again");
    child.process.reset();
    child.process = std::make_unique<ChildProcess>(child.command);
  }
  return std::nullopt;
}

void LocalProcesses::await_exit() {
  for (const Child& child : children_) {
    const std::optional<ChildProcess::Failure> failure = child.process->await_exit();
    if (failure && failure->exit_status != 0) throw Unavailable(child.name + " " + failure->text);
  }
}

}  // namespace hotrow::job
