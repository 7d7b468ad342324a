#include "host/shard/checkpoints/checkpoint_requests.h"

#include "host/base/require.h"
#include "host/checkpoint/series.h"
#include "host/shard/checkpoints/last_save.h"

namespace hotrow {
namespace {

using protocol::Stage;

template <class... Actions>
bool is_any_of(const protocol::CheckpointRequest& request) {
  return (std::holds_alternative<Actions>(request.action) || ...);
}

template <class Task>
Task& begun(const std::unique_ptr<Task>& task) {
  require(task != nullptr, "a checkpoint's stages are out of order");
  return *task;
}

}  // namespace

std::string CheckpointRequests::answer(const protocol::CheckpointRequest& request,
                                       const Buffer& payload, const Sender& sender) {
  if (is_any_of<protocol::EndTask>(request) && request.task != task_) return {};
  // A save whose client has gone must not appear after a list that a job then resumes from.
  if (is_any_of<protocol::ListCheckpoints>(request) && coordinator_ != nullptr)
    end_task_if_abandoned();
  if (!is_any_of<protocol::ListCheckpoints, protocol::SetAside>(request)) admit(request, sender);
  job_ = sender.job;
  const auto run_action = [&]<class Action>(const Action& action) {
    if constexpr (std::is_same_v<Action, protocol::Attach>) {
      return run(action, payload);
    } else {
      return run(action);
    }
  };
  return std::visit(run_action, request.action);
}

void CheckpointRequests::admit(const protocol::CheckpointRequest& request, const Sender& sender) {
  if (request.task != task_) {
    if (!request.begins_task() && !is_any_of<protocol::PlanSave>(request)) {
      throw Unavailable("another client has taken over from this save or restore");
    }
    if (shard_.site.index == 0 && owner_ && owner_->connection != sender.connection &&
        has_active_owner()) {
      throw Unavailable("another client is saving or restoring; one worker does that for the job");
    }
    run(protocol::EndTask{});
    task_ = 0;
    if (!is_any_of<protocol::BeginRestore>(request)) require_not_half_loaded();
    task_ = request.task;
  }
  owner_ = {sender.connection, Deadline(sender.timeout)};
}

void CheckpointRequests::forget(std::uint64_t connection) {
  if (owner_ && owner_->connection == connection) owner_.reset();
}

void CheckpointRequests::end_task_if_abandoned() {
  if (has_active_owner()) return;
  run(protocol::EndTask{});
  task_ = 0;
}

std::optional<protocol::CheckpointStatus> CheckpointRequests::last_checkpoint() const {
  if (!committed_) return std::nullopt;
  return {{committed_->path, committed_->step, seconds_since(committed_at_)}};
}

void CheckpointRequests::require_not_half_loaded() const {
  if (is_restoring()) {
    throw Unavailable(owner_ ? "a checkpoint is being restored"
                             : "a restore was cut short, so restore again");
  }
  half_loaded_.require_none();
}

void CheckpointRequests::require_no_restore() {
  if (is_restoring() && !owner_) end_task_if_abandoned();
  if (is_restoring()) require_not_half_loaded();
}

void CheckpointRequests::start_from(const checkpoint::Checkpoint& checkpoint,
                                    std::optional<Sharding> sharding) {
  const Origin origin{checkpoint.manifest().id,
                      sharding.value_or(checkpoint.manifest().shards.sharding)};
  ShardRestore restore(shard_, checkpoint, {.path = {}, .sharding = origin.sharding});
  for (const Stage stage :
       {Stage::kCheckVariables, Stage::kLoadRows, Stage::kLoadVariables, Stage::kConfirm}) {
    while (!restore.advance(stage, Turn(kMaxTimeout)).is_done) {
    }
  }
  origin_ = origin;
  if (is_last_save(shard_.site.storage, checkpoint.path()))
    replaced_by_last_save_ = checkpoint.path();
  if (shard_.site.index == 0) guard_.note_restored(kNoJob, checkpoint);
}

void CheckpointRequests::save_at_end(std::uint64_t id, Sharding sharding) {
  run(protocol::EndTask{});
  guard_.unlock_all();
  // Without a new save, the command that started these shards would open the older rows again.
  const bool outdates_origin = replaced_by_last_save_ && shard_.tables.changes() != 0;
  if (shard_.tables.changes() == saved_changes_ && !outdates_origin) return;
  require_not_half_loaded();
  save_share(shard_, {id, sharding, guard_.describe_inheritance(), replaced_by_last_save_});
}

std::string CheckpointRequests::run(const protocol::ListCheckpoints& request) {
  const checkpoint::Storage& storage = shard_.site.storage;
  const checkpoint::Path path = storage.resolve(request.path);
  const auto is_single = [&](const checkpoint::Listing& listing) {
    return listing.committed == std::vector{path.string()};
  };
  if (request.claim && !is_single(list_checkpoints(storage, path, 1))) guard_.lock(job_, path);
  const checkpoint::Listing listing = list_checkpoints(storage, path);
  if (is_single(listing)) guard_.note_about_to_restore(path, shard_.tables.version());
  return protocol::encode(protocol::CheckpointList{listing.committed, listing.unfinished, path});
}

std::string CheckpointRequests::run(const protocol::SetAside& request) const {
  const checkpoint::Storage& storage = shard_.site.storage;
  const checkpoint::Path path = request.path;  // If it is a link, that is what moves.
  const checkpoint::Path series = storage.resolve(path.parent_path());
  // A client that only reads the series must not keep its job out, so this lock is given up again.
  std::optional<checkpoint::SeriesLock> lock;
  if (const auto folder = storage.find(series); folder && !guard_.has_locked(job_, series))
    lock.emplace(*folder);
  return protocol::encode(set_aside(storage, series / path.filename()));
}

std::string CheckpointRequests::run(const protocol::PlanSave& request) {
  if (coordinator_ == nullptr) {
    coordinator_ =
        std::make_unique<SaveCoordinator>(shard_.site.storage, guard_, job_, task_,
                                          shard_.tables.version(), request, last_saved_.get());
    last_saved_.reset();  // The shards overwrite their baselines as they save.
  }
  protocol::SavePlan plan = coordinator_->plan();
  if (shard_.site.count > 1) plan.tables = shard_.tables.declarations();
  for (const auto& [serial, spec] : shard_.variables.directory().whole())
    plan.variables.push_back(serial);
  return protocol::encode(plan);
}

std::string CheckpointRequests::run(const protocol::BeginSave& request) {
  require(request.sharding <= Sharding::kModulo, "the sharding is unknown");
  const std::uint64_t parent = request.plan.parent_id;
  if (save_ == nullptr && (parent == 0 || baseline_.can_be_built_on(parent, shard_.tables)))
    save_ = std::make_unique<ShardSave>(shard_, baseline_, task_, request);
  return protocol::encode(save_ != nullptr);
}

std::string CheckpointRequests::run(const protocol::Attach& request, const Buffer& payload) {
  begun(save_).attach(request, payload);
  return {};
}

std::string CheckpointRequests::run(const protocol::CommitSave& request) {
  begun(coordinator_).start_commit(request);
  return {};
}

std::string CheckpointRequests::run(const protocol::BeginRestore& request) {
  if (restore_ == nullptr) {
    const checkpoint::Storage& storage = shard_.site.storage;
    restore_ = std::make_unique<ShardRestore>(
        shard_, checkpoint::Checkpoint(storage, storage.resolve(request.path)), request);
  }
  return protocol::encode(restore_->plan());
}

std::string CheckpointRequests::run(const protocol::PlaceTables& request) {
  save_ != nullptr ? save_->place(request.homes) : begun(restore_).place(request.homes);
  return {};
}

std::string CheckpointRequests::run(const protocol::Advance& request) {
  return protocol::encode(
      advance(request.stage, shard_.site.begin_turn(Duration(request.turn_ms))));
}

protocol::StageProgress CheckpointRequests::advance(Stage stage, const Turn& turn) {
  if (stage == Stage::kCopy) return begun(save_).copy(turn);
  if (stage == Stage::kSync) return begun(save_).sync();
  if (stage == Stage::kCommit) return await_commit();
  if (stage == Stage::kPrune) return {begun(coordinator_).prune()};
  if (stage == Stage::kLoadRows) {
    origin_.reset();
    last_saved_.reset();
    baseline_ = {};
  }
  protocol::StageProgress progress = begun(restore_).advance(stage, turn);
  if (restore_->is_complete()) {
    restore_->repair(half_loaded_);
    // A job that has loaded only a part of a series' checkpoint must not go on to replace that.
    if (shard_.site.index == 0 && restore_->loads_everything()) {
      guard_.note_restored(job_, restore_->source());
    } else {
      guard_.note_rows_replaced();
    }
  }
  return progress;
}

protocol::StageProgress CheckpointRequests::await_commit() {
  const std::shared_ptr<const checkpoint::ChainEntry> link = begun(coordinator_).committed();
  if (link == nullptr) return {};
  shard_.variables.saved().move_to(link);
  committed_ = {link->folder.path(), link->manifest.step};
  committed_at_ = Clock::now();
  if (baseline_.checkpoint_id == link->manifest.id) last_saved_ = link;
  return {true, 0, protocol::encode(info_of(*link))};
}

std::string CheckpointRequests::run(const protocol::CompareWithSave& /*request*/) const {
  return protocol::encode(begun(save_).changes_before() != shard_.tables.changes());
}

std::string CheckpointRequests::run(const protocol::EndTask& request) {
  if (save_ != nullptr && request.is_saved && request.is_current)
    saved_changes_ = save_->changes_before();
  if (restore_ != nullptr) restore_->give_up(half_loaded_, request.has_lost_nothing);
  restore_.reset();
  save_.reset();
  coordinator_.reset();
  owner_.reset();
  return {};
}

}  // namespace hotrow
