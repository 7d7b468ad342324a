#include "host/shard/checkpoints/save_coordinator.h"

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/commit.h"
#include "host/checkpoint/series.h"

namespace hotrow {
namespace {

using checkpoint::Path;

checkpoint::Folder prepare_target(const checkpoint::Storage& storage, SaveGuard& guard, JobId job,
                                  const protocol::PlanSave& request, std::uint64_t id,
                                  std::uint64_t version) {
  require(request.increments <= checkpoint::kMaxIncrements, "increments can be at most {}, not {}",
          checkpoint::kMaxIncrements, request.increments);
  const Path path = storage.resolve(request.path);
  // What other jobs left unfinished anywhere in a series is removed by the first save in it.
  const checkpoint::Listing listing =
      list_checkpoints(storage, path, guard.has_locked(job, path) ? 1 : SIZE_MAX);
  // A path holds a single checkpoint or a series, since either would hide the other from a restore.
  const bool is_single = listing.committed == std::vector{path.string()};
  if (!request.step) {
    require(is_single || listing.committed.empty(), "{} is a series, so a save needs a step",
            request.path);
    guard.admit_save(job, path, id, version);
    return prepare_folder(storage, path, id);
  }
  require(!is_single, "{} is one checkpoint, so it cannot hold a series", request.path);
  // A series must not have a later step, since a job would resume from that instead.
  require(
      listing.committed.empty() || checkpoint::step_of(listing.committed.front()) <= request.step,
      "step {} is older than {}: save in another series, or remove the later steps", *request.step,
      listing.committed.empty() ? "" : listing.committed.front());
  const Path folder = path / checkpoint::step_folder(*request.step);
  guard.admit_save(job, folder, id, version);
  for (const std::string& unfinished : listing.unfinished) remove_leftovers(storage, unfinished);
  return prepare_folder(storage, folder, id);
}

bool can_build_on(const checkpoint::Storage& storage, const checkpoint::ChainEntry& last,
                  const Path& path, std::uint32_t increments) {
  const Path& parent = last.folder.path();
  if (parent == path || parent.parent_path() != path.parent_path() ||
      !is_utf8(parent.filename().string())) {
    return false;
  }
  try {
    const checkpoint::Checkpoint opened(storage, parent);
    return opened.manifest().id == last.manifest.id && opened.chain().size() <= increments;
  } catch (const Error& error) {
    log_warning(fmt::format("{} is saved in full, since {}", path.string(), error.what()));
    return false;
  }
}

}  // namespace

SaveCoordinator::SaveCoordinator(const checkpoint::Storage& storage, SaveGuard& guard, JobId job,
                                 std::uint64_t id, std::uint64_t version,
                                 protocol::PlanSave request, const checkpoint::ChainEntry* last)
    : storage_(storage),
      id_(id),
      request_(std::move(request)),
      folder_(prepare_target(storage, guard, job, request_, id, version)) {
  if (last != nullptr && request_.increments != 0 &&
      can_build_on(storage, *last, folder_.path(), request_.increments)) {
    parent_ = {last->folder.path().filename(), last->manifest.id};
  }
}

SaveCoordinator::~SaveCoordinator() {
  disk_.reset();
  if (is_pruning_) return;
  try {
    remove_leftovers(storage_, folder_.path());
  } catch (const std::exception& error) {
    log_warning(error.what());
  }
}

protocol::SavePlan SaveCoordinator::plan() const {
  return {folder_.path(), parent_ ? parent_->id : 0, request_.increments != 0};
}

void SaveCoordinator::start_commit(const protocol::CommitSave& request) {
  if (link_ != nullptr) return;
  checkpoint::Manifest manifest{.id = id_, .parent = parent_, .metadata = request.metadata};
  for (const std::string& text : request.manifests) {
    const checkpoint::Manifest shard = checkpoint::from_json(text, "a shard's manifest");
    manifest.shards = shard.shards;
    manifest.merge(shard);
  }
  manifest.step = request_.step.value_or(manifest.version);
  manifest.is_in_series = request_.step.has_value();
  link_ = std::make_shared<checkpoint::ChainEntry>(
      checkpoint::ChainEntry{folder_, std::move(manifest)});
  disk_->post([this] { commit(storage_, folder_, link_->manifest); });
}

std::shared_ptr<const checkpoint::ChainEntry> SaveCoordinator::committed() const {
  return is_pruning_ || disk_->unfinished() == 0 ? link_ : nullptr;
}

bool SaveCoordinator::prune() {
  require(committed() != nullptr, "a save's stages are out of order");
  if (!std::exchange(is_pruning_, true) && request_.step) {
    disk_->post([this] {
      try {
        checkpoint::prune(storage_, folder_.path().parent_path(), request_.keep);
      } catch (const Error& error) {
        log_warning(std::string("older checkpoints were not removed: ") + error.what());
      }
    });
  }
  return disk_->unfinished() == 0;
}

}  // namespace hotrow
