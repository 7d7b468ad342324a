// Every process of a job runs a Process, which acts as the chief, a shard or a worker as its Node
// says, whichever launcher started it.

#pragma once

#include "host/job/chief.h"
#include "host/job/local_processes.h"
#include "host/job/node.h"
#include "host/job/shard_host.h"
#include "host/job/stop_request.h"
#include "host/job/work.h"

namespace hotrow::job {

// What the user has asked of a job, apart from its work.
struct Options : Layout {
  ClusterFlags cluster;
  // The chief of a local job starts its other processes with these words of the command line.
  std::vector<std::string> words;
};

// What a job has to know about this process's work.
struct WorkSummary {
  // The chief refuses a process that disagrees with the others about one of these.
  Metadata settings;
  bool can_save = false;
  // Whether this process is to call work_in_group().
  bool is_in_group = false;
  // The address of a Coordinator in this process, if it has one.
  std::string task_address{};
};

class Process {
 public:
  // `own_host` is from choose_own_host().
  Process(const Options& options, const Node& node, const std::string& own_host, WorkSummary work);

  // These options lack only the worker's place in the job.
  const ClientOptions& client() const { return client_; }
  Membership& membership() { return *membership_; }

  // Calls `task`, and if that throws ends the job everywhere with its error.
  void run_or_end_job(const std::function<void()>& task);
  // Runs the work in each generation of the group, until the job ends.
  void work_in_group(Work& work);
  // Waits for the end of the job. A process that a local chief has started gets an empty outcome,
  // since the chief reports it for all.
  protocol::Outcome await_outcome();

 private:
  const Options& options_;
  const Node& node_;
  bool can_save_;
  ClientOptions client_;
  StopRequest stop_;
  std::optional<ShardHost> shard_;
  std::optional<Chief> chief_;
  std::unique_ptr<Membership> membership_;
  std::optional<LocalProcesses> children_;
};

// Runs a job that is this process alone, with an embedded shard and no chief.
std::string work_alone(const Options& options, bool can_save, Work& work);

}  // namespace hotrow::job
