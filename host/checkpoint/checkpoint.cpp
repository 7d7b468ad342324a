#include "host/checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "host/base/text.h"
#include "host/checkpoint/series.h"

namespace hotrow::checkpoint {
namespace {

ChainEntry open_parent(const Storage& storage, const ChainEntry& child, const Parent& wanted) {
  const Path path = child.folder.path().parent_path() / wanted.folder;
  const auto broken = [&](const char* problem) {
    return DataLoss(fmt::format("{} builds on {}, which {}", child.folder.path().string(),
                                path.string(), problem));
  };
  const std::optional<Folder> folder = storage.find(path);
  if (!folder) throw broken("is missing");
  ChainEntry parent = open_chain_entry(*folder);
  if (parent.manifest.id != wanted.id) throw broken("has been replaced by another checkpoint");
  for (const auto& [name, earlier] : parent.manifest.tables) {
    const auto later = child.manifest.tables.find(name);
    if (later == child.manifest.tables.end() || later->second.spec.dim != earlier.spec.dim ||
        (earlier.has_optimizer &&
         later->second.spec.optimizer.kind != earlier.spec.optimizer.kind)) {
      throw broken("has other tables");
    }
  }
  return parent;
}

// A checkpoint saved with no step uses its version as one, and may be in a folder of any name. A
// manifest that predates `is_in_series` is known to have had a step only if the two differ.
void require_own_step(const ChainEntry& link) {
  const Manifest& manifest = link.manifest;
  const std::optional<std::uint64_t> named = step_of(link.folder.path());
  const bool had_step = manifest.is_in_series || manifest.step != manifest.version;
  if (!had_step || !named || *named == manifest.step) return;
  throw DataLoss(fmt::format("{} holds the checkpoint of step {}, which belongs in a folder {}",
                             link.folder.path().string(), manifest.step,
                             step_folder(manifest.step)));
}

}  // namespace

File ChainEntry::open(const Part& part) const {
  std::optional<File> file = folder.find_file(part.file);
  if (!file) throw DataLoss((folder.path() / part.file).string() + " is missing");
  if (file->size() != part.bytes) {
    throw DataLoss(fmt::format("{} is {}: it has {} bytes, not {}", file->path().string(),
                               file->size() < part.bytes ? "truncated" : "damaged", file->size(),
                               part.bytes));
  }
  return *std::move(file);
}

std::string file_prefix(std::uint64_t id) { return fmt::format("part-{:016x}-", id); }

bool has_file_prefix(const std::string& name) {
  constexpr std::size_t kIdStart = 5;
  if (name.size() < kIdStart) return false;
  const auto id = parse_number<std::uint64_t>(name.substr(kIdStart, 16), 16);
  return id && name.starts_with(file_prefix(*id));
}

std::string draft_name(std::uint64_t id) { return file_prefix(id) + kManifestName; }

bool is_draft_name(const std::string& name) {
  return has_file_prefix(name) && name.ends_with(kManifestName);
}

bool is_committed(const Folder& folder) {
  const std::vector<std::string> names = folder.list();
  return std::ranges::count(names, kManifestName) != 0 ||
         (std::ranges::any_of(names, has_file_prefix) &&
          std::ranges::none_of(names, is_draft_name));
}

ChainEntry open_chain_entry(const Folder& folder) {
  const std::string path = folder.path() / kManifestName;
  const std::optional<File> file = folder.find_file(kManifestName);
  if (!file) throw DataLoss(path + " is missing");
  if (file->size() > kMaxManifestBytes) throw DataLoss(path + " is too large for a manifest");
  std::string text(file->size(), '\0');
  file->read(0, std::as_writable_bytes(std::span(text)));
  ChainEntry link{folder, from_json(text, path)};
  try {
    validate(link.manifest);
  } catch (const InvalidArgument& error) {
    throw DataLoss(path + " is malformed: " + error.what());
  }
  return link;
}

void walk_chain(const Storage& storage, const Path& path,
                const std::function<void(const ChainEntry&)>& visit,
                std::optional<std::uint64_t> known) {
  const std::optional<Folder> folder = storage.find(path);
  if (!folder) throw InvalidArgument("there is no checkpoint at " + path.string());
  ChainEntry link = open_chain_entry(*folder);
  for (std::uint32_t increments = 0; increments <= kMaxIncrements; ++increments) {
    require_own_step(link);
    visit(link);
    if (!link.manifest.parent || link.manifest.parent->id == known) return;
    link = open_parent(storage, link, *link.manifest.parent);
  }
  throw DataLoss(path.string() + " builds on too many others");
}

CheckpointInfo info_of(const Path& folder, const Manifest& manifest) {
  return {folder,           manifest.step,     manifest.parent.value_or(Parent{}).folder,
          manifest.bytes(), manifest.metadata, manifest.id};
}

Checkpoint::Checkpoint(const Storage& storage, const Path& path) {
  walk_chain(storage, path, [&](const ChainEntry& link) {
    for (const Part& part : link.manifest.parts) link.open(part);
    chain_.push_back(link);
  });
  std::ranges::reverse(chain_);
}

bool may_share_keys(ShardMap written, std::uint32_t index, ShardMap map, std::uint32_t wanted) {
  if (written.sharding != map.sharding) return true;
  if (map.sharding == Sharding::kModulo) {
    const std::uint32_t common = std::gcd(written.count, map.count);
    return index % common == wanted % common;
  }
  // Shard i of n has the hashes from i / n up to (i + 1) / n of the way.
  return std::uint64_t{index} * map.count < (std::uint64_t{wanted} + 1) * written.count &&
         std::uint64_t{wanted} * written.count < (std::uint64_t{index} + 1) * map.count;
}

}  // namespace hotrow::checkpoint
