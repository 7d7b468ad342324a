#include "host/job/local_servers.h"

#include <fmt/format.h>

#include "host/base/errors.h"
#include "host/job/layout.h"
#include "host/server/job_members.h"

namespace hotrow::job {
namespace {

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
  add("follow", options.follow);
  if (options.sharding) add("sharding", describe(*options.sharding));
  add("metrics", shifted_port(metrics, options.shard));
  if (!options.token.empty()) command.environment["HOTROW_TOKEN"] = options.token;
  return command;
}

void throw_if_failed(std::size_t shard, const std::optional<ChildProcess::Failure>& failure) {
  if (!failure) return;
  const Error error = error_of(fmt::format("server {}", shard), *failure);
  throw_error(error.code(), error.what());
}

}  // namespace

LocalServers::LocalServers(const std::string& program, const std::vector<ServerOptions>& shards,
                           Duration timeout, const std::string& metrics)
    : timeout_(timeout) {
  for (const ServerOptions& options : shards)
    processes_.push_back(std::make_unique<ChildProcess>(serve_command(program, options, metrics)));
  const Deadline deadline(start_timeout(timeout));
  while (addresses_.size() < processes_.size()) {
    ChildProcess& process = *processes_[addresses_.size()];
    if (const std::optional<std::string> line = process.await_line(deadline)) {
      if (line->starts_with("127.0.0.1:")) addresses_.push_back(*line);  // Libraries print too.
      continue;
    }
    if (process.output_ended()) throw_if_failed(addresses_.size(), process.await_exit());
    throw Timeout(fmt::format("server {} did not start within {}", addresses_.size(),
                              describe(deadline.timeout())));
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
    throw_if_failed(shard, processes_[shard]->find_failure(timeout_));
  }
}

void LocalServers::stop() {
  for (const auto& process : processes_) process->close_input();
  const auto ending = std::exchange(processes_, {});
  for (std::size_t shard = 0; shard < ending.size(); ++shard) {
    throw_if_failed(shard, ending[shard]->await_exit());
  }
}

Error error_of(const std::string& name, const ChildProcess::Failure& failure) {
  constexpr int kWrongInput = 2;
  return {
      failure.exit_status == kWrongInput ? ErrorCode::kInvalidArgument : ErrorCode::kUnavailable,
      name + " " + failure.text +
          (failure.exit_status == 0 ? "" : "; its reason is on standard error")};
}

}  // namespace hotrow::job
