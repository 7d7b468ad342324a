#include "host/checkpoint/series.h"

#include <algorithm>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/commit.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::string_view kStepPrefix = "step-";

using Steps = std::multimap<std::uint64_t, std::string, std::greater<>>;

Steps list_steps(const Folder& series) {
  Steps steps;
  for (const std::string& name : series.list()) {
    if (const std::optional<std::uint64_t> step = step_of(name)) steps.emplace(*step, name);
  }
  return steps;
}

bool opens(const Storage& storage, const Path& path) {
  try {
    const Checkpoint checkpoint(storage, path);
    return true;
  } catch (const DataLoss&) {
    return false;
  }
}

}  // namespace

std::string step_folder(std::uint64_t step) { return fmt::format("{}{:09}", kStepPrefix, step); }

std::optional<std::uint64_t> step_of(const Path& path) {
  const std::string name = path.filename();
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  return parse_number<std::uint64_t>(name.substr(kStepPrefix.size()));
}

Listing list_checkpoints(const Storage& storage, const Path& path, std::size_t most) {
  const std::optional<Folder> folder = storage.find(path);
  if (!folder) return {};
  if (is_committed(*folder)) return {{path}, {}};
  Listing listing;
  for (const auto& [step, name] : list_steps(*folder)) {
    if (listing.committed.size() == most) break;
    const std::optional<Folder> child = folder->find_folder(name);
    if (child)
      (is_committed(*child) ? listing.committed : listing.unfinished).push_back(path / name);
  }
  if (std::ranges::any_of(folder->list(), has_file_prefix)) listing.unfinished.push_back(path);
  return listing;
}

std::string describe_unfinished(const std::string& path) {
  return fmt::format("{} is no checkpoint: its save was cut short, or is still going on", path);
}

std::string newest_of(const Listing& listing, const std::string& path) {
  if (!listing.committed.empty()) return listing.committed.front();
  require(!listing.unfinished.empty(), "there is no checkpoint at {}", path);
  throw DataLoss(describe_unfinished(listing.unfinished.front()));
}

Checkpoint open_newest(const Storage& storage, const std::string& path) {
  return {storage, newest_of(list_checkpoints(storage, storage.resolve(path)), path)};
}

void prune(const Storage& storage, const Path& series, std::uint32_t keep) {
  const std::optional<Folder> folder = storage.find(series);
  if (!folder || keep == 0) return;
  const Steps steps = list_steps(*folder);
  std::set<std::string> surplus;
  for (const auto& [step, name] : steps) {
    if (keep == 0) {
      surplus.insert(name);
    } else if (folder->find_folder(name) && opens(storage, series / name)) {
      --keep;
    }
  }
  if (surplus.empty()) return;

  const std::map<std::string, Manifest> manifests = readable_manifests(*folder);
  for (std::size_t before = 0; std::exchange(before, surplus.size()) != surplus.size();) {
    for (const auto& [name, manifest] : manifests) {
      if (manifest.parent && !surplus.contains(name)) surplus.erase(manifest.parent->folder);
    }
  }
  // The newest go first, so that no checkpoint outlives its parent even if this is cut short.
  for (const auto& [step, name] : steps) {
    if (surplus.contains(name) && manifests.contains(name))
      remove_checkpoint(storage, series / name);
  }
}

std::string set_aside(const Storage& storage, const Path& path) {
  const std::optional<Folder> series = storage.find(path.parent_path());
  const std::string name = path.filename();
  if (!series || !step_of(name)) throw InvalidArgument(path.string() + " is not in a series");
  std::string aside = name + ".damaged";
  for (int copy = 2; series->find_folder(aside); ++copy)
    aside = fmt::format("{}.damaged{}", name, copy);
  series->rename(name, aside);
  return series->path() / aside;
}

}  // namespace hotrow::checkpoint
