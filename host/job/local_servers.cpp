#include "host/job/local_servers.h"

#include <fmt/format.h>

#include "host/base/errors.h"
#include "host/job/layout.h"

namespace hotrow::job {
namespace {

// A process has this long to start, however short the job's timeout.
constexpr Duration kLeastStartTimeout = std::chrono::seconds(60);

Command serve_command(const std::string& program, const ServerOptions& options,
                      const std::string& metrics) {
  Command command{.arguments = {program, "serve", "--until-input-ends"}, .ends_with_thread = false};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) command.arguments.push_back(fmt::format("--{}={}", flag, value));
  };
  add("shard", fmt::format("{}/{}", options.shard, options.shard_count));
  add("device", options.device);
  if (options.threads != 0) add("threads", std::to_string(options.threads));
  if (options.memory != 0) add("memory", std::to_string(options.memory));
  if (options.host_memory != 0) add("host-memory", std::to_string(options.host_memory));
  add("data-dir", options.data_dir);
  add("restore", options.restore);
  if (options.sharding) add("sharding", *options.sharding == Sharding::kHash ? "hash" : "modulo");
  add("metrics", shifted_port(metrics, options.shard));
  if (!options.token.empty()) command.environment["HOTROW_TOKEN"] = options.token;
  return command;
}

std::string name_of(std::size_t shard) { return fmt::format("server {}", shard); }

}  // namespace

LocalServers::LocalServers(const std::string& program, const std::vector<ServerOptions>& shards,
                           Duration timeout, const std::string& metrics)
    : timeout_(timeout) {
  for (const ServerOptions& options : shards)
    processes_.push_back(std::make_unique<ChildProcess>(serve_command(program, options, metrics)));
  const Deadline deadline(std::max(kLeastStartTimeout, timeout));
  while (addresses_.size() < processes_.size()) {
    ChildProcess& process = *processes_[addresses_.size()];
    if (const std::optional<std::string> line = process.await_line(deadline)) {
      if (line->starts_with("127.0.0.1:")) addresses_.push_back(*line);  // Libraries print too.
      continue;
    }
    const std::string name = name_of(addresses_.size());
    if (const auto failure = process.output_ended() ? process.await_exit() : std::nullopt)
      throw_failure(name, *failure);
    throw Timeout(fmt::format("{} did not start within {}", name, describe(deadline.timeout())));
  }
}

std::vector<int> LocalServers::pids() const {
  std::vector<int> all;
  all.reserve(processes_.size());
  for (const auto& process : processes_) all.push_back(process->pid());
  return all;
}

void LocalServers::check() {
  for (std::size_t shard = 0; shard < processes_.size(); ++shard) {
    while (processes_[shard]->take_line()) {  // It would block once its output was full.
    }
    if (const auto failure = processes_[shard]->find_failure(timeout_))
      throw_failure(name_of(shard), *failure);
  }
}

void LocalServers::stop() {
  for (const auto& process : processes_) process->close_input();
  const auto ending = std::exchange(processes_, {});
  for (std::size_t shard = 0; shard < ending.size(); ++shard) {
    if (const auto failure = ending[shard]->await_exit()) throw_failure(name_of(shard), *failure);
  }
}

void throw_failure(const std::string& name, const ChildProcess::Failure& failure) {
  constexpr int kWrongInput = 2;
  throw_error(
      failure.exit_status == kWrongInput ? ErrorCode::kInvalidArgument : ErrorCode::kUnavailable,
      name + " " + failure.text +
          (failure.exit_status == 0 ? "" : "; its reason is on standard error"));
}

}  // namespace hotrow::job
