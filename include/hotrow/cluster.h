// A ClusterSpec lists a job's processes and says which this one is, as TensorFlow's TF_CONFIG does.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hotrow/client.h"
#include "hotrow/coordinator.h"
#include "hotrow/server.h"

namespace hotrow {

// Every way of making one checks it, and throws InvalidArgument with the rule that it breaks. It
// needs at least one ps and one worker, and allows at most one chief and one evaluator. This task
// must be in its job's list, unless it is the evaluator.
class ClusterSpec {
 public:
  // "host:port" of each task, by job: "ps", "worker", and perhaps "chief" and "evaluator".
  using Jobs = std::map<std::string, std::vector<std::string>>;

  struct Task {
    std::string type;
    int index = 0;

    bool operator==(const Task&) const = default;
  };

  explicit ClusterSpec(Jobs jobs, std::optional<Task> task = {});

  // Parses {"cluster": {"ps": [...], "worker": [...]}, "task": {"type": "ps", "index": 0}}, from a
  // string, a file or $TF_CONFIG. A `task` given here overrides the one in the text.
  static ClusterSpec from_json(const std::string& text, const std::optional<Task>& task = {});
  static ClusterSpec from_file(const std::string& path, const std::optional<Task>& task = {});
  static ClusterSpec from_environment(const std::optional<Task>& task = {});

  const Jobs& jobs() const { return jobs_; }
  const std::optional<Task>& task() const { return task_; }
  const std::vector<std::string>& servers() const { return jobs_.at("ps"); }
  const std::vector<std::string>& workers() const { return jobs_.at("worker"); }

  // These fill in this task's place. The first throws unless it is a worker, the second a ps.
  ClientOptions client_options(ClientOptions options = {}) const;
  ServerOptions server_options(ServerOptions options = {}) const;
  // Any task may call this. The coordinator is at the chief's address, or else at worker 0's.
  CoordinatorOptions coordinator_options(CoordinatorOptions options = {}) const;

 private:
  int index_as(const std::string& type) const;

  Jobs jobs_;
  std::optional<Task> task_;
};

}  // namespace hotrow
