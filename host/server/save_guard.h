#pragma once

#include <list>
#include <map>
#include <set>

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/series_lock.h"

namespace hotrow {

// Decides which checkpoints the shards may replace, and which series they may add to and prune.
// Shard 0 keeps it. A series is theirs if they saved its newest checkpoint, or restored from the
// series when that was its newest, and if no other job holds its lock. Paths are resolved.
class SaveGuard {
 public:
  explicit SaveGuard(const checkpoint::Storage& storage) : storage_(storage) {}

  // Creates the series if need be, and keeps other jobs out until unlock_all().
  void lock(const checkpoint::Path& series);
  bool has_locked(const checkpoint::Path& series) const;
  void unlock_all() { locks_.clear(); }

  // Throws InvalidArgument unless a checkpoint may go in that folder. `version` is the shard's.
  void admit_save(const checkpoint::Path& folder, std::uint64_t id, std::uint64_t version);

  // A client is about to restore that checkpoint.
  void note_wanted(const checkpoint::Path& folder, std::uint64_t version);
  void note_restored(const checkpoint::Checkpoint& checkpoint);

  // A job inherits the series of those before it on these shards, along with their rows. It loses
  // them when it replaces those rows.
  void begin_job() { inherited_.merge(own_); }
  void forget_earlier_jobs() { inherited_.clear(); }

 private:
  bool owns(std::uint64_t id) const { return own_.contains(id) || inherited_.contains(id); }
  void require_own_series(const checkpoint::Path& series) const;
  void require_not_left_unloaded(const checkpoint::Path& folder, std::uint64_t version) const;

  const checkpoint::Storage& storage_;
  std::list<checkpoint::SeriesLock> locks_;  // the oldest first
  // The ids of checkpoints.
  std::set<std::uint64_t> own_;
  std::set<std::uint64_t> inherited_;
  // The checkpoints that a client set out to restore and did not, with the shard's version then.
  std::map<checkpoint::Path, std::uint64_t> unloaded_;
};

}  // namespace hotrow
