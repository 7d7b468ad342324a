// CheckpointRequests runs one shard's side of a save or restore (a task), one task at a time.

#pragma once

#include "host/shard/checkpoints/save_coordinator.h"
#include "host/shard/checkpoints/shard_restore.h"
#include "host/shard/checkpoints/shard_save.h"
#include "host/shard/sender.h"

namespace hotrow {

class CheckpointRequests {
 public:
  // The checkpoint that a shard was started from.
  struct Origin {
    std::uint64_t checkpoint_id = 0;
    Sharding sharding = Sharding::kHash;
  };

  explicit CheckpointRequests(ShardContents shard) : shard_(shard), guard_(shard.site.storage) {}

  // Returns the reply's head.
  std::string answer(const protocol::CheckpointRequest& request, const Buffer& payload = {},
                     const Sender& sender = {});
  // Lets another client take over, if the task was this connection's.
  void forget(std::uint64_t connection);

  // Runs a whole restore with no client. By default it shards the rows as the checkpoint did.
  void start_from(const checkpoint::Checkpoint& checkpoint, std::optional<Sharding> sharding);
  // Returns nothing once a client has restored another checkpoint.
  const std::optional<Origin>& origin() const { return origin_; }

  // Calls save_share() if the shard holds anything unsaved. No more requests may follow.
  void save_at_end(std::uint64_t id, Sharding sharding);

  SaveGuard& guard() { return guard_; }

  std::optional<protocol::CheckpointStatus> last_checkpoint() const;
  // Whether a client is at work on a save or restore here.
  bool is_busy() const { return (save_ != nullptr || restore_ != nullptr) && has_active_owner(); }
  bool is_restoring() const { return restore_ != nullptr && restore_->is_loading(); }
  // Returns null unless the task is a restore that has loaded everything.
  const ShardRestore* completed_restore() const {
    return restore_ != nullptr && restore_->is_complete() ? restore_.get() : nullptr;
  }
  // Throws while a restore is loading, and after one that was cut short until that is made good.
  void require_not_half_loaded() const;
  // This weaker check is for requests that use no values. It throws only while a restore is
  // loading, and first ends one whose client has gone.
  void require_no_restore();
  // The user has emptied the table on purpose, so it is no longer half loaded.
  void note_cleared(const TableSpec& table) {
    half_loaded_.remove(table.title());
    guard_.note_rows_replaced();
  }

 private:
  std::string run(const protocol::ListCheckpoints& request);
  std::string run(const protocol::SetAside& request) const;
  std::string run(const protocol::PlanSave& request);
  std::string run(const protocol::BeginSave& request);
  std::string run(const protocol::Attach& request, const Buffer& payload);
  std::string run(const protocol::CommitSave& request);
  std::string run(const protocol::BeginRestore& request);
  std::string run(const protocol::PlaceTables& request);
  std::string run(const protocol::Advance& request);
  std::string run(const protocol::EndTask& request);
  std::string run(const protocol::CompareWithSave& request) const;

  void admit(const protocol::CheckpointRequest& request, const Sender& sender);
  // Whether the client that began the task is connected, and has asked something of it lately.
  bool has_active_owner() const { return owner_ && !owner_->silence.passed(); }
  void end_task_if_abandoned();
  protocol::StageProgress advance(protocol::Stage stage, const Turn& turn);
  protocol::StageProgress await_commit();

  ShardContents shard_;
  SaveGuard guard_;
  // The job whose request is being answered.
  JobId job_ = kNoJob;
  std::optional<Origin> origin_;
  // The checkpoint that the shard was started from, if stopped servers wrote that.
  std::optional<checkpoint::Path> replaced_by_last_save_;
  Baseline baseline_;
  std::shared_ptr<const checkpoint::ChainEntry> last_saved_;  // on shard 0
  std::optional<protocol::CheckpointStatus> committed_;
  Clock::time_point committed_at_;

  HalfLoaded half_loaded_;
  // TableCatalog::changes at the last save that missed none on any shard.
  std::uint64_t saved_changes_ = 0;

  struct Owner {
    std::uint64_t connection;
    Deadline silence;
  };
  std::uint64_t task_ = 0;
  std::optional<Owner> owner_;
  std::unique_ptr<SaveCoordinator> coordinator_;
  std::unique_ptr<ShardSave> save_;
  std::unique_ptr<ShardRestore> restore_;
};

}  // namespace hotrow
