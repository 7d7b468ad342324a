#include "host/shard/checkpoints/save_guard.h"

#include <algorithm>
#include <ranges>
#include <sstream>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/checkpoint/series.h"

namespace hotrow {
namespace {

using checkpoint::ChainEntry;
using checkpoint::Path;

// Each lock is an open file.
constexpr std::size_t kMaxLocks = 64;
constexpr std::size_t kMaxOwned = 65'536;
// A series stays its job's even if this many of its newest checkpoints are damaged or removed.
constexpr std::size_t kNewestRemembered = 8;
// This entry of the metadata lists ids of checkpoints in hexadecimal, the newest first.
constexpr const char* kInheritanceKey = "training/follows";
constexpr std::size_t kMaxInherited = 64;

// Opens up to `most` of the newest checkpoints whose manifests can be read, the newest first.
std::vector<ChainEntry> open_newest_links(const checkpoint::Storage& storage, const Path& path,
                                          std::size_t most) {
  std::vector<ChainEntry> found;
  for (const std::string& each : list_checkpoints(storage, path, kNewestRemembered).committed) {
    try {
      if (const auto folder = storage.find(each)) found.push_back(open_chain_entry(*folder));
    } catch (const DataLoss& error) {
      log_debug(error.what());
    }
    if (found.size() == most) break;
  }
  return found;
}

}  // namespace

bool SaveGuard::has_locked(JobId job, const Path& series) const {
  return std::ranges::any_of(
      locks_, [&](const Lock& lock) { return lock.job == job && lock.file.guards(series); });
}

void SaveGuard::lock(JobId job, const Path& series) {
  if (has_locked(job, series)) return;
  // The folder may be one that was locked under another name.
  locks_.remove_if([](const Lock& lock) { return !lock.file.guards(lock.file.series()); });
  locks_.emplace_back(job, storage_.create(series));
  if (locks_.size() > kMaxLocks) locks_.pop_front();
}

void SaveGuard::unlock_unless(const std::function<bool(JobId)>& is_running) {
  locks_.remove_if([&](const Lock& lock) { return !is_running(lock.job); });
}

void SaveGuard::add_ownership(JobId job, std::uint64_t checkpoint_id) {
  owned_.push_back({job, checkpoint_id});
  if (owned_.size() > kMaxOwned) owned_.pop_front();
}

bool SaveGuard::owns(JobId job, const checkpoint::Manifest& checkpoint) const {
  return std::ranges::any_of(owned_, [&](const Ownership& each) {
    return each.checkpoint_id == checkpoint.id &&
           (each.job == job || (each.can_be_inherited && checkpoint.attachments.empty()));
  });
}

void SaveGuard::admit_save(JobId job, const Path& folder, std::uint64_t id, std::uint64_t version) {
  if (checkpoint::step_of(folder) && storage_.contains(folder.parent_path())) {
    const Path series = folder.parent_path();
    // The check comes before the lock, so that a refused job keeps nobody out, and again under it.
    if (!has_locked(job, series)) require_own_series(job, series);
    lock(job, series);
    require_own_series(job, series);
  } else {
    require_not_left_unloaded(job, folder, version);
  }
  add_ownership(job, id);
}

void SaveGuard::require_own_series(JobId job, const Path& series) const {
  for (const ChainEntry& newest : open_newest_links(storage_, series, 1)) {
    require(owns(job, newest.manifest),
            "{} is another job's, or an earlier run's: resume from that series to go on with it, "
            "or save in another",
            newest.folder.path().string());
  }
}

// A save in a `finally` must not follow a restore that failed, unless there was training between.
void SaveGuard::require_not_left_unloaded(JobId job, const Path& folder,
                                          std::uint64_t version) const {
  const auto found = unloaded_.find(folder);
  if (found == unloaded_.end() || found->second != version) return;
  for (const std::string& path : list_checkpoints(storage_, folder).committed) {
    const std::vector<ChainEntry> newest = open_newest_links(storage_, path, 1);
    require(!newest.empty() && owns(job, newest.front().manifest),
            "{} is not replaced, since a restore of it did not finish: restore it again, remove "
            "it, or save elsewhere",
            path);
  }
}

void SaveGuard::note_about_to_restore(const Path& folder, std::uint64_t version) {
  std::erase_if(unloaded_, [&](const auto& entry) { return entry.second != version; });
  unloaded_[folder] = version;
}

void SaveGuard::note_rows_replaced() {
  for (Ownership& each : owned_) each.can_be_inherited = false;
}

void SaveGuard::note_restored(JobId job, const checkpoint::Checkpoint& checkpoint) {
  note_rows_replaced();
  const Path folder = checkpoint.path();
  unloaded_.erase(folder);
  const checkpoint::Manifest& manifest = checkpoint.manifest();
  add_ownership(job, manifest.id);
  if (const auto entry = manifest.metadata.find(kInheritanceKey);
      entry != manifest.metadata.end()) {
    std::istringstream ids(entry->second);
    for (std::uint64_t id = 0; ids >> std::hex >> id;) add_ownership(kNoJob, id);
  }
  if (!checkpoint::step_of(folder)) return;
  try {
    for (const ChainEntry& newer :
         open_newest_links(storage_, folder.parent_path(), kNewestRemembered))
      add_ownership(job, newer.manifest.id);
  } catch (const Error& error) {
    log_debug(error.what());  // A job that cannot read the series cannot save in it either.
  }
}

Metadata SaveGuard::describe_inheritance() const {
  std::string ids;
  for (const Ownership& each : owned_ | std::views::reverse | std::views::take(kMaxInherited)) {
    if (each.can_be_inherited) ids += fmt::format("{:016x} ", each.checkpoint_id);
  }
  return ids.empty() ? Metadata() : Metadata{{kInheritanceKey, ids}};
}

}  // namespace hotrow
