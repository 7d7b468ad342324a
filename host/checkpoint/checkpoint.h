// A Checkpoint is an open folder of a save, together with those that it builds on. Damage to any of
// them is a DataLoss that names the file.

#pragma once

#include <functional>
#include <vector>

#include "host/checkpoint/files.h"
#include "host/checkpoint/manifest.h"

namespace hotrow::checkpoint {

inline constexpr std::uint32_t kMaxIncrements = 256;

// A Link is one checkpoint in a chain, each of which builds on the one before.
struct ChainEntry {
  Folder folder;
  Manifest manifest;

  // Throws DataLoss unless the part's file is there, with the size that the manifest says.
  File open(const Part& part) const;
};

// The names of a checkpoint's parts and draft start with a prefix that holds its id.
std::string file_prefix(std::uint64_t id);
bool has_file_prefix(const std::string& name);
// A manifest has such a name while its parts are being written or removed.
std::string draft_name(std::uint64_t id);
bool is_draft_name(const std::string& name);

// A folder with parts but no manifest or draft counts too, since its manifest has been lost.
bool is_committed(const Folder& folder);
ChainEntry open_chain_entry(const Folder& folder);
// Visits the checkpoint at a resolved path, then its parent, and so on. It stops before a parent
// with the `known` id, which need not exist any more.
void walk_chain(const Storage& storage, const Path& path,
                const std::function<void(const ChainEntry&)>& visit,
                std::optional<std::uint64_t> known = std::nullopt);
CheckpointInfo info_of(const Path& folder, const Manifest& manifest);
inline CheckpointInfo info_of(const ChainEntry& link) {
  return info_of(link.folder.path(), link.manifest);
}

class Checkpoint {
 public:
  // Checks everything but the parts' contents. `path` must be resolved.
  Checkpoint(const Storage& storage, const Path& path);

  // The full checkpoint comes first, and this one last.
  const std::vector<ChainEntry>& chain() const { return chain_; }
  const ChainEntry& own() const { return chain_.back(); }
  const Manifest& manifest() const { return own().manifest; }
  std::string path() const { return own().folder.path(); }

 private:
  std::vector<ChainEntry> chain_;
};

// Returns whether shard `index` under `written` can hold keys of shard `wanted` under `map`.
bool may_share_keys(ShardMap written, std::uint32_t index, ShardMap map, std::uint32_t wanted);

}  // namespace hotrow::checkpoint
