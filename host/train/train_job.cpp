#include "host/train/train_job.h"

#include <fmt/ranges.h>

#include "host/base/start_thread.h"
#include "host/checkpoint/series.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/steps/batch_tasks.h"

namespace hotrow::train {
namespace {

std::string sizes_of(const std::vector<data::Input>& files) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(files.size());
  for (const data::Input& file : files) sizes.push_back(file.bytes);
  return fmt::format("{} bytes", sizes);
}

bool has_finished(const Settings& settings) {
  if (settings.checkpoints.folder.empty()) return false;
  try {
    const checkpoint::Checkpoint newest = open_newest(
        checkpoint::Storage::anywhere(), std::filesystem::absolute(settings.checkpoints.folder));
    return is_end_of_job(info_of(newest.own()), settings);
  } catch (const Error&) {
    return false;  // The caller has an error of its own to report.
  }
}

// Returns what the job's processes must agree on. Only those that read the data can describe it.
Metadata shared_settings(const Settings& settings, const ClientOptions& client, bool reads_data) {
  Metadata flags = shared_flags(settings);
  flags["--updates"] = name_of(update_names(), client.updates);
  flags["--grads-to-wait"] = std::to_string(client.grads_to_wait);
  flags["--version-tolerance"] = std::to_string(client.version_tolerance);
  flags["--staleness-modulation"] = client.staleness_modulation ? "on" : "off";
  flags["--payload"] = name_of(precision_names(), client.payload);
  if (!reads_data) return flags;
  const data::Schema& schema = settings.dataset.schema;
  flags["training files of"] = sizes_of(settings.train_files);
  flags["the columns"] =
      fmt::format("{}; {}", schema.describe_targets(), schema.describe_features());
  flags["test files of"] = sizes_of(settings.test_files);
  return flags;
}

// Trains on the batches that the job's coordinator hands out, until the job ends or `stop` comes.
void take_tasks(const Settings& settings, job::Process& process, CoordinatorOptions coordinator,
                const std::stop_token& stop) {
  job::Membership& membership = process.membership();
  const Functions functions =
      batch_functions(settings, process.client(),
                      [&](std::uint64_t generation) { return membership.watch(generation); });
  while (const std::optional<job::Membership::Tasks> tasks = membership.await_tasks(stop)) {
    std::stop_source either;
    const auto end = [&] { either.request_stop(); };
    const std::stop_callback on_stop(stop, end);
    const std::stop_callback on_outdated(tasks->outdated, end);
    coordinator.address = tasks->address;
    work_for(coordinator, functions, either.get_token());
  }
}

// Where batches are handed out, the group is the chief alone, and the workers take its tasks.
protocol::Outcome take_part(const Settings& settings, const job::Options& options,
                            const job::Node& node, const Describe& describe) {
  const bool has_queue = hands_out_batches(settings, options.updates, node);
  const bool is_in_group = has_queue ? node.is_chief : node.worker.has_value();
  const CoordinatorOptions queue{.address = settings.own_host + ":0",
                                 .timeout = options.timeout,
                                 .patience = options.cluster.join_timeout};
  const auto coordinator =
      has_queue && node.is_chief ? std::make_unique<Coordinator>(queue) : nullptr;
  // The processes of a local job are given their data by its chief, so they need not compare it.
  const bool compares_data = !node.is_local && (is_in_group || node.worker);
  job::Process process(
      options, node, settings.own_host,
      {shared_settings(settings, options.worker(0), compares_data),
       settings.checkpoints.are_saved(), is_in_group, coordinator ? coordinator->address() : ""});
  std::jthread task_worker;
  if (has_queue && node.worker) {
    task_worker = start_thread([&](const std::stop_token& stop) {
      process.run_or_end_job([&] { take_tasks(settings, process, queue, stop); });
    });
  }
  if (is_in_group) process.work_in_group(*make_training(settings, describe, coordinator.get()));
  return process.await_outcome();
}

}  // namespace

bool hands_out_batches(const Settings& settings, Updates updates, const job::Node& node) {
  return updates != Updates::kSync && settings.dense == DenseMode::kServer && !node.is_local;
}

std::string run_job(Settings settings, const job::Options& options, const job::Node& node,
                    const Describe& describe) {
  if (node.is_alone()) {
    return job::work_alone(options, settings.checkpoints.are_saved(),
                           *make_training(settings, describe));
  }
  protocol::Outcome outcome;
  try {
    settings.first_workers = static_cast<std::uint32_t>(node.workers);
    settings.own_host = job::choose_own_host(node, options.cluster);
    outcome = take_part(settings, options, node, describe);
  } catch (const Timeout&) {
    // A process that started too late must not fail, or its launcher would start it again.
    if (node.is_chief || !has_finished(settings)) throw;
    log_info("there is no chief, and the checkpoint shows that the job has finished");
  }
  return job::result_of(outcome);
}

}  // namespace hotrow::train
