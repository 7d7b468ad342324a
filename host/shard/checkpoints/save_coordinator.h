// The SaveCoordinator does shard 0's part for a whole save: it prepares the folder, commits the
// manifest and removes old checkpoints. It waits for the disk on a thread of its own.

#pragma once

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/task_queue.h"
#include "host/protocol/checkpoint_messages.h"
#include "host/shard/checkpoints/save_guard.h"

namespace hotrow {

class SaveCoordinator {
 public:
  // `version` is the shard's. `last` is the checkpoint that shards can tell changes from, or null.
  SaveCoordinator(const checkpoint::Storage& storage, SaveGuard& guard, JobId job, std::uint64_t id,
                  std::uint64_t version, protocol::PlanSave request,
                  const checkpoint::ChainEntry* last);
  SaveCoordinator(const SaveCoordinator&) = delete;
  SaveCoordinator& operator=(const SaveCoordinator&) = delete;
  // Removes the parts, unless they have been committed.
  ~SaveCoordinator();

  protocol::SavePlan plan() const;
  void start_commit(const protocol::CommitSave& request);
  // Returns null until the checkpoint is on the disk. Throws if it never will be.
  std::shared_ptr<const checkpoint::ChainEntry> committed() const;
  // Starts removing old checkpoints, and returns whether that has ended. A failure is only logged.
  bool prune();

 private:
  const checkpoint::Storage& storage_;
  std::uint64_t id_;
  protocol::PlanSave request_;
  checkpoint::Folder folder_;
  std::optional<checkpoint::Parent> parent_;
  std::shared_ptr<const checkpoint::ChainEntry> link_;
  bool is_pruning_ = false;
  std::unique_ptr<checkpoint::TaskQueue> disk_ = std::make_unique<checkpoint::TaskQueue>();
};

}  // namespace hotrow
