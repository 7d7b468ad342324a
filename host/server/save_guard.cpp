#include "host/server/save_guard.h"

#include <algorithm>

#include "host/checkpoint/series.h"
#include "host/core/log.h"
#include "host/core/require.h"

namespace hotrow {
namespace {

using checkpoint::Path;

// Each lock is an open file.
constexpr std::size_t kMaxLocks = 64;
// A series stays its job's even if this many of its newest checkpoints are damaged or removed.
constexpr std::size_t kNewestRemembered = 8;

struct Identified {
  std::string path;
  std::uint64_t id;
};

// The first `most` of the newest checkpoints whose manifests can be read, the newest first.
std::vector<Identified> identify_newest(const checkpoint::Storage& storage, const Path& path,
                                        std::size_t most) {
  std::vector<Identified> found;
  for (const std::string& each : list_checkpoints(storage, path, kNewestRemembered).committed) {
    try {
      if (const auto folder = storage.find(each))
        found.push_back({each, open_link(*folder).manifest.id});
    } catch (const DataLoss& error) {
      log_debug(error.what());
    }
    if (found.size() == most) break;
  }
  return found;
}

}  // namespace

bool SaveGuard::has_locked(const Path& series) const {
  return std::ranges::any_of(locks_, [&](const auto& lock) { return lock.guards(series); });
}

void SaveGuard::lock(const Path& series) {
  if (has_locked(series)) return;
  // The folder may be one that was locked under another name.
  locks_.remove_if([](const checkpoint::SeriesLock& lock) { return !lock.guards(lock.series()); });
  locks_.emplace_back(storage_.create(series));
  if (locks_.size() > kMaxLocks) locks_.pop_front();
}

void SaveGuard::admit_save(const Path& folder, std::uint64_t id, std::uint64_t version) {
  if (checkpoint::step_of(folder) && storage_.contains(folder.parent_path())) {
    const Path series = folder.parent_path();
    // Before the lock, so that a job which is refused keeps nobody out, and again under it.
    if (!has_locked(series)) require_own_series(series);
    lock(series);
    require_own_series(series);
  } else {
    require_not_left_unloaded(folder, version);
  }
  own_.insert(id);
}

void SaveGuard::require_own_series(const Path& series) const {
  for (const auto& [path, id] : identify_newest(storage_, series, 1)) {
    require(owns(id),
            "{} is another job's, or an earlier run's: resume from that series to go on with it, "
            "or save in another",
            path);
  }
}

// A save in a `finally` must not follow a restore that failed, unless there was training between.
void SaveGuard::require_not_left_unloaded(const Path& folder, std::uint64_t version) const {
  const auto found = unloaded_.find(folder);
  if (found == unloaded_.end() || found->second != version) return;
  for (const std::string& path : list_checkpoints(storage_, folder).committed) {
    const std::vector<Identified> newest = identify_newest(storage_, path, 1);
    require(!newest.empty() && owns(newest.front().id),
            "{} is not replaced, since a restore of it did not finish: restore it again, remove "
            "it, or save elsewhere",
            path);
  }
}

void SaveGuard::note_wanted(const Path& folder, std::uint64_t version) {
  std::erase_if(unloaded_, [&](const auto& entry) { return entry.second != version; });
  unloaded_[folder] = version;
}

void SaveGuard::note_restored(const checkpoint::Checkpoint& checkpoint) {
  forget_earlier_jobs();
  const Path folder = checkpoint.path();
  unloaded_.erase(folder);
  own_.insert(checkpoint.manifest().id);
  if (!checkpoint::step_of(folder)) return;
  try {
    for (const auto& [path, id] :
         identify_newest(storage_, folder.parent_path(), kNewestRemembered))
      own_.insert(id);
  } catch (const Error& error) {
    log_debug(error.what());  // A job that cannot read the series cannot save in it either.
  }
}

}  // namespace hotrow
