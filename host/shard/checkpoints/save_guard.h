// Shard 0's SaveGuard decides which checkpoints a job may replace, and which series it may add to
// and prune. A series is a job's if no other holds its lock, and if the job saved its newest
// checkpoint or restored from the series when that was its newest. A later job on the same shards
// inherits the series along with the rows, unless that checkpoint has attachments, which only the
// earlier job could save again. All paths must have been resolved.

#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/series_lock.h"
#include "host/shard/sender.h"

namespace hotrow {

class SaveGuard {
 public:
  explicit SaveGuard(const checkpoint::Storage& storage) : storage_(storage) {}

  // Creates the series if need be, and keeps other jobs out. Throws InvalidArgument.
  void lock(JobId job, const checkpoint::Path& series);
  bool has_locked(JobId job, const checkpoint::Path& series) const;
  void unlock_unless(const std::function<bool(JobId)>& is_running);
  void unlock_all() { locks_.clear(); }

  // Throws InvalidArgument unless a checkpoint may go in that folder. `version` is the shard's.
  void admit_save(JobId job, const checkpoint::Path& folder, std::uint64_t id,
                  std::uint64_t version);

  void note_about_to_restore(const checkpoint::Path& folder, std::uint64_t version);
  void note_restored(JobId job, const checkpoint::Checkpoint& checkpoint);
  // The shards' rows no longer follow from the checkpoints so far, so no job inherits those.
  void note_rows_replaced();

  // Returns the metadata by which shards that restore a checkpoint inherit the same series.
  Metadata describe_inheritance() const;

 private:
  struct Lock {
    Lock(JobId owner, const checkpoint::Folder& series) : job(owner), file(series) {}
    JobId job;
    checkpoint::SeriesLock file;
  };
  struct Ownership {
    JobId job;
    std::uint64_t checkpoint_id;
    bool can_be_inherited = true;
  };

  void add_ownership(JobId job, std::uint64_t checkpoint_id);
  bool owns(JobId job, const checkpoint::Manifest& checkpoint) const;
  void require_own_series(JobId job, const checkpoint::Path& series) const;
  void require_not_left_unloaded(JobId job, const checkpoint::Path& folder,
                                 std::uint64_t version) const;

  const checkpoint::Storage& storage_;
  // Both have the oldest first.
  std::list<Lock> locks_;
  std::deque<Ownership> owned_;
  // The checkpoints that a client set out to restore and did not, with the shard's version then.
  std::map<checkpoint::Path, std::uint64_t> unloaded_;
};

}  // namespace hotrow
