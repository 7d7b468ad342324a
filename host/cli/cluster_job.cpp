#include "host/cli/cluster_job.h"

#include <fmt/ranges.h>

#include <filesystem>

#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/checkpoint/series.h"
#include "host/cli/report.h"
#include "host/cli/shard_host.h"
#include "host/cli/stop_request.h"
#include "host/device/open_device.h"
#include "host/job/chief.h"
#include "host/train/elastic_worker.h"
#include "host/train/job_record.h"

namespace hotrow::cli {
namespace {

std::string sizes_of(const std::vector<data::Input>& files) {
  std::vector<std::uintmax_t> sizes;
  sizes.reserve(files.size());
  for (const data::Input& file : files) sizes.push_back(std::filesystem::file_size(file.path));
  return fmt::format("{} bytes", sizes);
}

bool has_finished(const train::Settings& settings) {
  if (settings.checkpoints.folder.empty()) return false;
  try {
    const checkpoint::Checkpoint newest = open_newest(
        checkpoint::Storage::anywhere(), std::filesystem::absolute(settings.checkpoints.folder));
    return train::is_end_of_job(info_of(newest.own()), settings);
  } catch (const Error&) {
    return false;  // The caller has an error of its own to report.
  }
}

// Slurm and mpirun give a process one CPU unless they are asked for more.
void warn_of_one_cpu() {
  if (resolve_threads(0) != 1 || sysconf(_SC_NPROCESSORS_ONLN) == 1) return;
  log_warning(
      "all of this process's threads have to share one CPU; ask the launcher for more, as with "
      "srun's --cpus-per-task or mpirun's --bind-to none");
}

// The chief, a shard and a worker, as far as this process is each of those.
class ClusterProcess {
 public:
  ClusterProcess(const TrainArguments& arguments, const Node& node)
      : arguments_(arguments),
        settings_(arguments.settings),
        node_(node),
        has_queue_(hands_out_batches(arguments)),
        client_(arguments.worker(0)) {
    client_.device = resolve_device(arguments.device, node.turn);
    client_.threads = arguments.threads;
    job::MemberOptions member = describe_self();
    if (node.is_chief) start_chief(member);
    if (const std::optional<int> shard = node.shard())
      member.identity.shard_address = start_shard(*shard);
    if (node.worker) log_info(fmt::format("working on {} (process {})", client_.device, getpid()));
    membership_ = std::make_unique<job::Membership>(std::move(member));
  }

  protocol::Outcome run() {
    std::jthread task_worker;
    if (has_queue_ && node_.worker)
      task_worker = start_thread([this](const std::stop_token& stop) { take_tasks(stop); });
    if (is_in_group()) reporting_errors([&] { train_in_group(); });
    return membership_->await_outcome();
  }

 private:
  bool is_in_group() const { return has_queue_ ? node_.is_chief : node_.worker.has_value(); }
  bool is_terminated() const { return stop_.has_come(); }

  job::MemberOptions describe_self() const {
    job::MemberOptions member = member_options(node_, arguments_.cluster, arguments_.timeout);
    Metadata& flags = member.identity.settings;
    flags.merge(train::shared_flags(settings_));
    flags["--updates"] = train::name_of(update_names(), arguments_.updates);
    flags["--grads-to-wait"] = std::to_string(client_.grads_to_wait);
    flags["--version-tolerance"] = std::to_string(client_.version_tolerance);
    flags["--staleness-modulation"] = client_.staleness_modulation ? "on" : "off";
    flags["--payload"] = train::name_of(train::precision_names(), client_.payload);
    if (is_in_group() || node_.worker) {
      flags["training files of"] = sizes_of(settings_.train_files);
      const data::Schema& schema = settings_.dataset.schema;
      flags["the columns"] =
          fmt::format("{}; {}", schema.describe_label(), schema.describe_features());
      flags["test files of"] = sizes_of(settings_.test_files);
    }
    member.identity.worker = node_.worker;
    member.identity.is_in_group = is_in_group();
    member.is_terminated = [this] { return is_terminated(); };
    // Without either of those the job could not go on.
    member.stops_job = node_.is_chief || node_.shard();
    return member;
  }

  CoordinatorOptions coordinator_options() const {
    return {.address = settings_.own_host + ":0",
            .timeout = arguments_.timeout,
            .patience = arguments_.cluster.join_timeout};
  }

  void start_chief(job::MemberOptions& member) {
    member.chief.address =
        on_host(choose_chief_host(node_, arguments_.cluster, settings_.own_host), node_.chief);
    chief_.emplace(member.chief,
                   job::JobShape{static_cast<std::uint32_t>(node_.shard_count()),
                                 static_cast<std::uint32_t>(node_.workers),
                                 static_cast<std::uint32_t>(arguments_.cluster.min_workers),
                                 member.join_timeout, member.identity.settings,
                                 !settings_.checkpoints.folder.empty()});
    member.chief.address = chief_->address();
    log_info(fmt::format("the chief is at {}, and by {} the job has {} server(s) and {} worker(s)",
                         chief_->address(), node_.found_by, node_.servers, node_.workers));
    if (has_queue_)
      member.identity.task_address = coordinator_.emplace(coordinator_options()).address();
  }

  std::string start_shard(int shard) {
    ServerOptions options = arguments_.hosted_shard(shard);
    options.listen = on_host(settings_.own_host, node_.server_address);
    options.shard_count = node_.shard_count();
    options.device = client_.device;
    options.threads = arguments_.threads;
    const Server& server =
        shard_.emplace(options, shifted_port(arguments_.metrics, node_.port_offset)).server();
    announce_shard(options, server);
    client_.local_server = &server;
    return server.address();
  }

  // An error that trying again would not mend ends the job everywhere.
  template <class Work>
  void reporting_errors(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      const ErrorCode code = code_of(error);
      const bool is_shared = code == ErrorCode::kInvalidArgument || code == ErrorCode::kDataLoss;
      membership_->end_job({(is_shared ? "" : node_.name() + ": ") + error.what(), code});
    }
  }

  void train_in_group() {
    train::ElasticOptions options{
        client_, arguments_.cluster.attempts, [this] { return is_terminated(); },
        [this](const train::Report& report) { return format_report(report, arguments_); }};
    if (coordinator_) {
      options.coordinator = &*coordinator_;
      options.client.device = "cpu";
    }
    train::train_in_group(settings_, *membership_, options);
  }

  void take_tasks(const std::stop_token& stop) {
    reporting_errors([&] {
      train::train_on_tasks(settings_, *membership_, client_, coordinator_options(), stop);
    });
  }

  const TrainArguments& arguments_;
  const train::Settings& settings_;
  const Node& node_;
  bool has_queue_;
  ClientOptions client_;
  StopRequest stop_{settings_};
  std::optional<ShardHost> shard_;
  std::optional<Coordinator> coordinator_;
  std::optional<job::Chief> chief_;
  std::unique_ptr<job::Membership> membership_;
};

}  // namespace

bool hands_out_batches(const TrainArguments& arguments) {
  return arguments.updates != Updates::kSync &&
         arguments.settings.dense == train::DenseMode::kServer;
}

std::string train_on_cluster(TrainArguments arguments, const Node& node) {
  require(arguments.cluster.min_workers <= node.workers,
          "--min-workers is {}, but the job has only {}", arguments.cluster.min_workers,
          node.workers);
  arguments.servers = node.servers;
  arguments.workers = node.workers;
  set_log_name(node.name());
  warn_of_one_cpu();
  protocol::Outcome outcome;
  try {
    arguments.settings.own_host = choose_own_host(node, arguments.cluster);
    outcome = ClusterProcess(arguments, node).run();
  } catch (const Timeout&) {
    // A process that started too late must not fail, or its launcher would start it again.
    if (node.is_chief || !has_finished(arguments.settings)) throw;
    log_info("there is no chief, and the checkpoint shows that the job has finished");
  }
  return result_of(outcome);
}

}  // namespace hotrow::cli
