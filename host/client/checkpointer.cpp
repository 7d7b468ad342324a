#include "host/client/checkpointer.h"

#include <algorithm>

#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/base/random.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/base/text.h"
#include "host/checkpoint/series.h"
#include "host/client/attachments.h"
#include "host/client/session.h"
#include "host/client/variables/declare_variable.h"

namespace hotrow {
namespace {

using protocol::Stage;
using Action = decltype(protocol::CheckpointRequest::action);

constexpr std::size_t kMaxMetadataBytes = std::size_t{16} << 20;
// One fsync may have to wait for everything else in the page cache.
constexpr Duration kLeastDiskTimeout = std::chrono::minutes(10);
constexpr Duration kMaxPollInterval{20};

void check_options(const SaveOptions& options) {
  require(options.step || options.keep == 0, "`keep` is for a series, so it needs a step");
  std::size_t bytes = 0;
  for (const auto& [key, value] : options.metadata) {
    require(is_utf8(key) && is_utf8(value), "a checkpoint's metadata must be UTF-8");
    bytes += key.size() + value.size();
  }
  require(bytes <= kMaxMetadataBytes, "a checkpoint's metadata can have {} bytes, not {}",
          kMaxMetadataBytes, bytes);
  check_attachments(options);
}

bool is_true(const Message& reply) { return protocol::decode<bool>(reply.head); }

template <class Reply>
Reply ask_first_shard(Session& session, const Action& action) {
  return protocol::decode<Reply>(session.ask(0, {protocol::CheckpointRequest{0, action}}).head);
}

protocol::CheckpointList list(Session& session, const std::string& path,
                              const RestoreOptions& options) {
  return ask_first_shard<protocol::CheckpointList>(session,
                                                   protocol::ListCheckpoints{path, options.claim});
}

void set_aside(Session& session, const std::string& damaged) try {
  log_warning("a damaged checkpoint is now at " +
              ask_first_shard<std::string>(session, protocol::SetAside{damaged}));
} catch (const InvalidArgument& error) {
  log_warning(fmt::format("the damaged checkpoint {} stays, since {}", damaged, error.what()));
}

}  // namespace

// A save or restore on the shards. However it goes, they are told when it is over.
class Checkpointer::Task {
 public:
  Task(Session& session, Duration timeout) : session_(session), timeout_(timeout) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() {
    for (std::uint32_t shard = session_.shard_count(); shard-- != 0;) {
      try {
        ask(shard, ending_);
      } catch (const std::exception& error) {
        log_debug(error.what());
      }
    }
  }

  // What the shards will be told at the end.
  protocol::EndTask& ending() { return ending_; }

  std::string ask(std::uint32_t shard, const Action& action, Buffer payload = {}) const {
    return session_.ask(shard, {request(action).head, std::move(payload)}).head;
  }
  std::vector<Message> ask_all(const Action& action) const {
    return session_.broadcast(request(action).head);
  }

  void place(const protocol::Homes& homes) const {
    if (!homes.empty()) ask_all(protocol::PlaceTables{homes});
  }

  // Returns the result of each shard that takes part.
  std::vector<std::string> run(Stage stage, const Progress& progress = {}) const {
    const bool is_only_first = stage == Stage::kCommit || stage == Stage::kPrune;
    const bool waits_for_disk = is_only_first || stage == Stage::kSync;
    const Duration timeout = waits_for_disk ? std::max(timeout_, kLeastDiskTimeout) : timeout_;
    std::vector<protocol::StageProgress> shards(is_only_first ? 1 : session_.shard_count());
    Deadline stall(timeout);
    for (Duration pause{0};; pause = std::min(2 * pause + Duration(1), kMaxPollInterval)) {
      if (advance(stage, shards)) stall = Deadline(timeout);
      if (progress) progress();
      const auto busy = std::ranges::find(shards, false, &protocol::StageProgress::is_done);
      if (busy == shards.end()) break;
      check_interruption();
      if (stall.passed()) {
        throw Timeout(fmt::format("shard {} got no further with a checkpoint within {}",
                                  busy - shards.begin(), describe(timeout)));
      }
      if (waits_for_disk) std::this_thread::sleep_for(pause);
    }
    std::vector<std::string> results(shards.size());
    std::ranges::transform(shards, results.begin(), &protocol::StageProgress::result);
    return results;
  }

 private:
  ControlRequest request(const Action& action) const {
    return {protocol::CheckpointRequest{id_, action}};
  }

  // Returns whether any shard got further.
  bool advance(Stage stage, std::vector<protocol::StageProgress>& shards) const {
    std::vector<std::optional<ControlRequest>> requests(session_.shard_count());
    for (std::size_t shard = 0; shard < shards.size(); ++shard) {
      if (!shards[shard].is_done) requests[shard] = request(protocol::Advance{stage});
    }
    const std::vector<Message> replies = session_.ask_all(std::move(requests));
    bool has_moved = false;
    for (std::size_t shard = 0; shard < shards.size(); ++shard) {
      if (shards[shard].is_done) continue;
      const std::uint64_t before = shards[shard].work;
      shards[shard] = protocol::decode<protocol::StageProgress>(replies[shard].head);
      has_moved |= shards[shard].work != before;
    }
    return has_moved;
  }

  Session& session_;
  Duration timeout_;
  std::uint64_t id_ = unpredictable_bits() | 1;
  protocol::EndTask ending_;
};

bool SaveTicket::is_done() const {
  return outcome_.wait_for(Duration(0)) == std::future_status::ready;
}

CheckpointInfo SaveTicket::wait() const {
  // This wait has no deadline, since the thread that saves has its own.
  while (outcome_.wait_until(next_wake_time(Deadline(kMaxTimeout))) != std::future_status::ready)
    check_interruption();
  const Outcome& outcome = outcome_.get();
  if (const auto* error = std::get_if<Error>(&outcome)) throw_error(error->code(), error->what());
  return std::get<CheckpointInfo>(outcome);
}

InterruptibleLock Checkpointer::wait_until_idle() HOTROW_UNCHECKED {
  std::unique_lock lock(mutex_);
  committer_ = {};
  return lock;
}

std::unique_ptr<Checkpointer::Task> Checkpointer::copy(const std::string& path,
                                                       const SaveOptions& options) {
  check_options(options);
  const std::unique_lock turn = session_.hold_steps();
  std::unique_ptr<Task> task;
  const auto begin = [&] {
    task.reset();
    task = std::make_unique<Task>(session_, timeout_);
    const auto plan = protocol::decode<protocol::SavePlan>(
        task->ask(0, protocol::PlanSave{path, options.step, options.keep, options.increments}));
    return std::ranges::all_of(task->ask_all(protocol::BeginSave{plan, session_.sharding()}),
                               is_true);
  };
  // Shard 0 offers its last checkpoint as a parent only once.
  const bool has_begun = begin();
  if (!has_begun && !begin()) throw Unavailable("another client has saved meanwhile; save again");
  task->place(session_.homes().for_save());
  send_attachments(options, [&](const protocol::Attach& request, Buffer payload) {
    task->ask(0, request, std::move(payload));
  });
  task->run(Stage::kCopy, options.progress);
  return task;
}

CheckpointInfo Checkpointer::commit(Task& task, const Metadata& metadata) {
  const std::vector<std::string> manifests = task.run(Stage::kSync);
  task.ending().is_current =
      std::ranges::none_of(task.ask_all(protocol::CompareWithSave{}), is_true);
  task.ask(0, protocol::CommitSave{manifests, metadata});
  auto info = protocol::decode<CheckpointInfo>(task.run(Stage::kCommit).front());
  task.ending().is_saved = true;
  task.run(Stage::kPrune);
  return info;
}

CheckpointInfo Checkpointer::save(const std::string& path, const SaveOptions& options) {
  const std::unique_lock idle = wait_until_idle();
  return commit(*copy(path, options), options.metadata);
}

SaveTicket Checkpointer::save_async(const std::string& path, const SaveOptions& options) {
  const Lock idle(mutex_);
  committer_ = {};
  std::packaged_task<SaveTicket::Outcome()> finish(
      [task = copy(path, options), path,
       metadata = options.metadata]() mutable -> SaveTicket::Outcome {
        try {
          return commit(*std::exchange(task, nullptr), metadata);
        } catch (const std::exception& error) {
          log_error(fmt::format("a checkpoint in {} was not saved: {}", path, error.what()));
          return Error(code_of(error), error.what());
        }
      });
  SaveTicket ticket(finish.get_future());
  committer_ = start_thread(std::move(finish));
  return ticket;
}

CheckpointInfo Checkpointer::load(const std::string& path, const RestoreOptions& options) {
  const std::unique_lock turn = session_.hold_steps();
  Task task(session_, timeout_);
  const bool variables = options.variables.value_or(!options.tables || options.tables->empty());
  const protocol::BeginRestore begin{path,
                                     session_.sharding(),
                                     options.optimizer_state,
                                     options.version && variables,
                                     options.tables,
                                     variables};
  const auto first = protocol::decode<protocol::RestorePlan>(task.ask(0, begin));
  if (options.check) options.check(first.info);
  bool replaces_rows = false;
  for (const Message& reply : task.ask_all(begin)) {
    const auto plan = protocol::decode<protocol::RestorePlan>(reply.head);
    require(plan.checkpoint_id == first.checkpoint_id,
            "the servers see different checkpoints at {}", path);
    replaces_rows |= plan.replaces_rows;
  }
  task.place(session_.homes().for_restore(first.tables));
  drop_abandoned_variables(session_);
  task.run(Stage::kCheckVariables, options.progress);
  if (replaces_rows) task.run(Stage::kCheckRows, options.progress);
  try {
    task.run(Stage::kLoadRows, options.progress);
  } catch (const DataLoss&) {
    task.ending().has_lost_nothing = !replaces_rows;
    throw;
  }
  task.run(Stage::kLoadVariables, options.progress);
  // Every shard has loaded, so all of them must hear so.
  const InterruptionScope uninterruptible({});
  const std::vector<std::string> versions = task.run(Stage::kConfirm);
  for (std::uint32_t shard = 0; shard < versions.size(); ++shard) {
    session_.saw_version(shard, protocol::decode<std::uint64_t>(versions[shard]));
  }
  return first.info;
}

CheckpointInfo Checkpointer::restore(const std::string& path, const RestoreOptions& options) {
  const std::unique_lock idle = wait_until_idle();
  const protocol::CheckpointList found = list(session_, path, options);
  return load(checkpoint::newest_of({found.committed, found.unfinished}, path), options);
}

std::optional<CheckpointInfo> Checkpointer::resume(const std::string& path,
                                                   const RestoreOptions& options) {
  require(!options.tables && options.variables.value_or(true),
          "resume goes on with all of a checkpoint; to load a part of one, use restore");
  const std::unique_lock idle = wait_until_idle();
  const auto [committed, unfinished, series] = list(session_, path, options);
  for (const std::string& folder : unfinished) log_warning(checkpoint::describe_unfinished(folder));
  for (std::size_t tried = 0; tried < committed.size(); ++tried) {
    try {
      CheckpointInfo info = load(committed[tried], options);
      for (const std::string& damaged : std::span(committed).first(tried))
        set_aside(session_, damaged);
      begin_attempt(session_, series, true);
      return info;
    } catch (const DataLoss& error) {
      if (tried + 1 == committed.size()) {
        throw DataLoss(fmt::format("no checkpoint in {} is whole: {}", path, error.what()));
      }
      log_warning(fmt::format("{}; falling back to {}", error.what(), committed[tried + 1]));
    }
  }
  begin_attempt(session_, series, false);
  return std::nullopt;
}

}  // namespace hotrow
