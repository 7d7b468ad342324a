// A Checkpointer drives a client's saves and restores, one at a time, and touches no file itself.

#pragma once

#include <thread>

#include "host/base/interruption.h"
#include "host/base/mutex.h"
#include "hotrow/checkpoint.h"
#include "hotrow/types.h"

namespace hotrow {

class Session;

class Checkpointer {
 public:
  Checkpointer(Session& session, Duration timeout) : session_(session), timeout_(timeout) {}

  // These implement the functions of Client. The whole class is thread-safe.
  CheckpointInfo save(const std::string& path, const SaveOptions& options);
  SaveTicket save_async(const std::string& path, const SaveOptions& options);
  CheckpointInfo restore(const std::string& path, const RestoreOptions& options);
  std::optional<CheckpointInfo> resume(const std::string& path, const RestoreOptions& options);

  // Waits until no save is on its way to the disk, and keeps another from starting.
  InterruptibleLock wait_until_idle();

 private:
  class Task;

  std::unique_ptr<Task> copy(const std::string& path, const SaveOptions& options);
  static CheckpointInfo commit(Task& task, const Metadata& metadata);
  CheckpointInfo load(const std::string& path, const RestoreOptions& options);

  Session& session_;
  Duration timeout_;
  InterruptibleMutex mutex_;
  std::jthread committer_ HOTROW_GUARDED_BY(mutex_);
};

// Tells the servers that this job has resumed from `series`, a path as shard 0 has resolved it. If
// that had no checkpoint, they undo an earlier attempt's training, or else refuse to go on from it.
void begin_attempt(Session& session, const std::string& series, bool has_checkpoint);

}  // namespace hotrow
