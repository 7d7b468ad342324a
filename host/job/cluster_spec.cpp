#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <fstream>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "hotrow/cluster.h"

namespace hotrow {
namespace {

using Json = nlohmann::json;

constexpr std::array kTypes = {"chief", "worker", "ps", "evaluator"};
constexpr const char* kTypeList = "chief, worker, ps and evaluator";
constexpr std::size_t kMaxFileBytes = 16 << 20;

bool is_known(const std::string& type) { return std::ranges::find(kTypes, type) != kTypes.end(); }

std::string shown(const Json& value) {
  constexpr std::size_t kMaxShown = 60;
  return value.is_structured() ? std::string("a JSON ") + value.type_name()
                               : value.dump().substr(0, kMaxShown);
}

ClusterSpec::Jobs parse_jobs(const Json& cluster) {
  require(cluster.is_object(), "\"cluster\" must be an object, not {}", shown(cluster));
  ClusterSpec::Jobs jobs;
  for (const auto& [job, addresses] : cluster.items()) {
    require(addresses.is_array() && std::ranges::all_of(addresses, &Json::is_string),
            "job '{}' must be a list of \"host:port\" strings", job);
    addresses.get_to(jobs[job]);
  }
  return jobs;
}

std::optional<ClusterSpec::Task> parse_task(const Json& task) {
  require(task.is_object(), "\"task\" must be an object, not {}", shown(task));
  if (!task.contains("type")) return std::nullopt;
  require(task["type"].is_string(), "the task's type must be a string, not {}",
          shown(task["type"]));
  const std::string type = task["type"];
  if (!task.contains("index")) {
    require(type != "ps" && type != "worker", "a task of type '{}' needs an \"index\"", type);
    return {{type, 0}};
  }
  const Json& index = task["index"];
  const auto number =
      parse_number<int>(index.is_string() ? index.get<std::string>() : shown(index));
  if (!number)
    throw InvalidArgument("the task's index must be a whole number, not " + shown(index));
  return {{type, *number}};
}

// Any error that this throws names `source`.
ClusterSpec parse(const std::string& text, const std::string& source,
                  std::optional<ClusterSpec::Task> task) {
  try {
    require_shallow_json(text);
    const Json config = text.empty() ? Json::object() : Json::parse(text);
    require(config.is_object(), "it must be a JSON object, not {}", shown(config));
    require(config.contains("cluster"),
            "a cluster spec must be non-empty, and this has no \"cluster\"");
    if (!task && config.contains("task")) task = parse_task(config["task"]);
    return ClusterSpec(parse_jobs(config["cluster"]), std::move(task));
  } catch (const Json::exception& error) {
    throw InvalidArgument(fmt::format("{} is not valid JSON: {}", source, error.what()));
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("{}: {}", source, error.what()));
  }
}

void check_addresses(const ClusterSpec::Jobs& jobs) {
  std::map<std::string, std::string> owners;
  for (const auto& [job, addresses] : jobs) {
    for (const std::string& address : addresses) {
      const std::size_t colon = address.rfind(':');
      require(colon != std::string::npos && colon != 0 &&
                  address.find_first_of(" ,/") == std::string::npos &&
                  parse_number<std::uint16_t>(address.substr(colon + 1)).value_or(0) != 0,
              "'{}' in job '{}' is not host:port", address, job);
      const auto [first, is_new] = owners.emplace(address, job);
      require(is_new || job != "ps" || first->second != "ps", "two ps tasks have the address {}",
              address);
    }
  }
}

}  // namespace

// The checks are TensorFlow's, in its order and with its key words.
ClusterSpec::ClusterSpec(Jobs jobs, std::optional<Task> task)
    : jobs_(std::move(jobs)), task_(std::move(task)) {
  const auto count = [&](const std::string& job) {
    return jobs_.contains(job) ? jobs_.at(job).size() : 0;
  };
  require(!jobs_.empty(), "a cluster spec must be non-empty");
  for (const auto& [job, addresses] : jobs_) {
    require(is_known(job), "Disallowed task type '{}': the jobs are {}", job, kTypeList);
  }
  if (task_) {
    require(is_known(task_->type), "Unrecognized task_type: {}; the types are {}", task_->type,
            kTypeList);
    require(task_->type == "evaluator" || jobs_.contains(task_->type),
            "task type '{}' not found in cluster_spec", task_->type);
  }
  for (const char* job : {"chief", "evaluator"}) {
    require(count(job) <= 1, "there must be at most one '{}', not {}", job, count(job));
  }
  if (task_) {
    const auto& [type, index] = *task_;
    const std::size_t size = jobs_.contains(type) ? count(type) : 1;
    require(index >= 0, "task index {} is negative", index);
    require(std::cmp_less(index, size),
            "task index {} exceeds the maximum id of job '{}', which has {} task(s)", index, type,
            size);
  }
  for (const char* job : {"ps", "worker"})
    require(count(job) != 0, "there must be at least one {}", job);
  check_addresses(jobs_);
}

ClusterSpec ClusterSpec::from_json(const std::string& text, const std::optional<Task>& task) {
  return parse(text, "the cluster spec", task);
}

ClusterSpec ClusterSpec::from_file(const std::string& path, const std::optional<Task>& task) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxFileBytes, '\0');
  if (file) file.read(text.data(), kMaxFileBytes);
  require(file.is_open() && !file.bad(), "cannot read {}: {}", path, system_error_text());
  require(file.eof(), "{} is too large for a cluster spec", path);
  text.resize(static_cast<std::size_t>(file.gcount()));
  return parse(text, path, task);
}

ClusterSpec ClusterSpec::from_environment(const std::optional<Task>& task) {
  return parse(environment("TF_CONFIG"), "TF_CONFIG", task);
}

int ClusterSpec::index_as(const std::string& type) const {
  if (task_ && task_->type == type) return task_->index;
  throw InvalidArgument(fmt::format("that needs a task of type '{}', but this one {}", type,
                                    task_ ? "is '" + task_->type + "'" : "has no type"));
}

ClientOptions ClusterSpec::client_options(ClientOptions options) const {
  options.rank = index_as("worker");
  options.world_size = static_cast<int>(workers().size());
  options.servers = servers();
  return options;
}

ServerOptions ClusterSpec::server_options(ServerOptions options) const {
  options.shard = index_as("ps");
  options.shard_count = static_cast<int>(servers().size());
  options.listen = servers()[static_cast<std::size_t>(options.shard)];
  return options;
}

CoordinatorOptions ClusterSpec::coordinator_options(CoordinatorOptions options) const {
  const bool has_chief = jobs_.contains("chief") && !jobs_.at("chief").empty();
  options.address = (has_chief ? jobs_.at("chief") : workers()).front();
  return options;
}

}  // namespace hotrow
