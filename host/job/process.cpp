#include "host/job/process.h"

#include "host/base/require.h"
#include "host/device/open_device.h"
#include "host/job/group_worker.h"
#include "host/job/local_servers.h"

namespace hotrow::job {
namespace {

// Slurm and mpirun give a process one CPU unless they are asked for more.
void warn_of_one_cpu() {
  if (resolve_threads(0) != 1 || sysconf(_SC_NPROCESSORS_ONLN) == 1) return;
  log_warning(
      "all of this process's threads have to share one CPU; ask the launcher for more, as with "
      "srun's --cpus-per-task or mpirun's --bind-to none");
}

}  // namespace

Process::Process(const Options& options, const Node& node, const std::string& own_host,
                 WorkSummary work)
    : options_(options),
      node_(node),
      can_save_(work.can_save),
      client_(options.worker(0)),
      stop_(work.can_save, node.is_local && node.is_chief) {
  const ClusterFlags& cluster = options.cluster;
  require(cluster.min_workers <= node.workers, "--min-workers is {}, but the job has only {}",
          cluster.min_workers, node.workers);
  client_.device = resolve_device(options.device, node.local_index);
  if (!node.is_local) {
    client_.threads = options.threads;
    warn_of_one_cpu();
  }

  MemberOptions member = member_options(node, cluster, options.timeout);
  protocol::Identity& identity = member.identity;
  identity.settings.merge(work.settings);
  identity.worker = node.worker;
  identity.is_in_group = work.is_in_group;
  identity.task_address = work.task_address;
  member.is_terminated = [this] { return stop_.has_come(); };
  // The job cannot go on without its chief or a shard, so a signal to one of those stops it all.
  member.stops_job = node.is_chief || node.shard();

  if (node.is_chief) {
    member.chief.address = on_host(choose_chief_host(node, cluster, own_host), node.chief);
    // No launcher is going to bring a process that a local job lacks.
    const Duration join_timeout =
        node.is_local ? std::min(cluster.join_timeout, start_timeout(options.timeout))
                      : cluster.join_timeout;
    chief_.emplace(member.chief, JobShape{static_cast<std::uint32_t>(node.shard_count()),
                                          static_cast<std::uint32_t>(node.workers),
                                          static_cast<std::uint32_t>(cluster.min_workers),
                                          join_timeout, identity.settings, can_save_});
    member.chief.address = chief_->address();
    if (node.is_local) {
      children_.emplace(options, options.words, chief_->address(), can_save_, cluster.attempts);
    } else {
      log_info(
          fmt::format("the chief is at {}, and by {} the job has {} server(s) and {} worker(s)",
                      chief_->address(), node.found_by, node.servers, node.workers));
    }
  }
  // A local chief is silent only while Ctrl-Z has suspended it, since its death ends every process.
  if (node.is_local) member.chief.timeout = member.join_timeout = kMaxTimeout;
  if (const std::optional<int> index = node.shard()) {
    ServerOptions shard = options.shard(*index);
    shard.listen = on_host(own_host, node.server_address);
    shard.device = client_.device;
    shard.threads = client_.threads;
    client_.local_server =
        &shard_.emplace(shard, shifted_port(options.metrics, node.port_offset)).server();
    identity.shard_address = client_.local_server->address();
  }
  if (node.worker) log_info(fmt::format("working on {} (process {})", client_.device, getpid()));
  membership_ = std::make_unique<Membership>(std::move(member));
}

void Process::run_or_end_job(const std::function<void()>& task) try {
  task();
} catch (const std::exception& error) {
  const ErrorCode code = code_of(error);
  const bool is_shared = code == ErrorCode::kInvalidArgument || code == ErrorCode::kDataLoss;
  membership_->end_job({(is_shared ? "" : node_.name() + ": ") + error.what(), code});
}

void Process::work_in_group(Work& work) {
  const GroupOptions group{client_, options_.cluster.attempts, can_save_,
                           [this] { return stop_.has_come(); }};
  run_or_end_job([&] { job::work_in_group(work, *membership_, group); });
}

protocol::Outcome Process::await_outcome() {
  protocol::Outcome outcome = membership_->await_outcome([&] {
    if (!children_) return;
    children_->log_output();
    if (stop_.has_come()) return;
    if (const std::optional<Error> error = children_->restart_failed()) {
      membership_->end_job({error->what(), error->code()});
      children_.reset();
    }
  });
  if (children_ && !outcome.error) children_->await_exit();
  return node_.is_local && !node_.is_chief ? protocol::Outcome{} : outcome;
}

std::string work_alone(const Options& options, bool can_save, Work& work) {
  require(options.metrics.empty(), "--metrics needs --servers, or several --workers");
  const StopRequest stop(can_save, false);
  try {
    return work.run({options.worker(0), [&] { return stop.has_come(); }});
  } catch (const Stopped&) {
    throw Interrupted{stop_signal()};
  }
}

}  // namespace hotrow::job
