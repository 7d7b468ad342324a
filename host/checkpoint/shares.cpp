#include "host/checkpoint/shares.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <thread>

#include "host/base/deadline.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/commit.h"
#include "host/checkpoint/series.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::string_view kSharesPrefix = "stopping-";
constexpr const char* kCommitLockName = "commit.lock";
// Committing takes a few syncs, and each may have to wait for everything else in the page cache.
constexpr Duration kCommitTimeout = std::chrono::minutes(10);

std::optional<std::uint64_t> id_of_shares(const std::string& name) {
  if (!name.starts_with(kSharesPrefix)) return std::nullopt;
  return parse_number<std::uint64_t>(name.substr(kSharesPrefix.size()), 16);
}

// The name has the checkpoint's prefix, so that committing removes the file.
std::string share_name(std::uint64_t id, std::uint32_t shard) {
  return fmt::format("{}share-{}.json", file_prefix(id), shard);
}

std::map<std::uint32_t, Manifest> read_shares(const Folder& folder, std::uint64_t id) {
  std::map<std::uint32_t, Manifest> shares;
  const std::string start = file_prefix(id) + "share-";
  for (const std::string& name : folder.list()) {
    if (!name.starts_with(start)) continue;
    const auto shard = parse_number<std::uint32_t>(Path(name.substr(start.size())).stem().string());
    const std::optional<File> file = folder.find_file(name);
    if (!shard || name != share_name(id, *shard) || !file) continue;
    if (file->size() > kMaxManifestBytes) throw DataLoss(file->path().string() + " is too large");
    std::string text(file->size(), '\0');
    file->read(0, std::as_writable_bytes(std::span(text)));
    shares[*shard] = from_json(text, file->path());
  }
  return shares;
}

// Returns the variables that shard 0 lists, but does not have all of.
std::set<std::string> variables_wanted_by(const Manifest& first) {
  std::map<std::string, std::uint64_t> elements;
  for (const Part& part : first.parts) {
    if (part.kind != PartKind::kVariables) continue;
    for (const Piece& piece : part.pieces) elements[piece.name] += piece.count;
  }
  std::set<std::string> names;
  for (const auto& [name, variable] : first.variables) {
    if (elements[name] < element_count(variable.shape)) names.insert(name);
  }
  return names;
}

// While a table's home has all its rows, those on other shards are copies from an unfinished move.
void drop_copies(Manifest& share, const std::string& table) {
  const auto saved = share.tables.find(table);
  if (saved == share.tables.end() || saved->second.had_home) return;
  std::erase_if(share.parts, [&](const Part& part) {
    const auto is_copy = [&](const Piece& piece) { return piece.name == table; };
    if (part.kind != PartKind::kRows || !std::ranges::all_of(part.pieces, is_copy)) return false;
    for (const Piece& piece : part.pieces) saved->second.stats.rows -= piece.count;
    return true;
  });
}

Manifest merge_shares(std::map<std::uint32_t, Manifest> shares) {
  for (const auto& [home, of_home] : shares) {
    for (const auto& [name, table] : of_home.tables) {
      if (!table.had_home) continue;
      for (auto& [shard, share] : shares) drop_copies(share, name);
    }
  }
  Manifest whole = std::move(shares.extract(0).mapped());
  const std::set<std::string> wanted = variables_wanted_by(whole);
  for (auto& [shard, share] : shares) {
    std::erase_if(share.variables, [&](const auto& each) { return !wanted.contains(each.first); });
    std::erase_if(share.parts, [&](const Part& part) {
      return part.kind == PartKind::kVariables &&
             (part.pieces.empty() || !wanted.contains(part.pieces.front().name));
    });
    whole.merge(share);
  }
  return whole;
}

File await_lock(const Folder& folder) {
  for (const Deadline deadline(kCommitTimeout); !deadline.passed();) {
    if (std::optional<File> lock = folder.lock_file(kCommitLockName)) return *std::move(lock);
    std::this_thread::sleep_for(Duration(10));
  }
  throw Timeout(fmt::format("another shard did not commit {} within {}", folder.path().string(),
                            describe(kCommitTimeout)));
}

// Returns the version, or the step after the series' newest if that is later.
std::uint64_t next_step(const Storage& storage, const Path& series, std::uint64_t version) {
  const Listing listing = list_checkpoints(storage, series, 1);
  std::uint64_t step = version;
  for (const auto& paths : {listing.committed, listing.unfinished}) {
    for (const std::string& path : paths) {
      if (const std::optional<std::uint64_t> taken = step_of(path))
        step = std::max(step, *taken + 1);
    }
  }
  return step;
}

}  // namespace

Folder prepare_shares(const Storage& storage, const Path& series, std::uint64_t id) {
  Folder folder = storage.create(series / fmt::format("{}{:016x}", kSharesPrefix, id));
  const File lock = await_lock(folder);
  if (!folder.find_file(draft_name(id))) folder.create_file(draft_name(id));
  return folder;
}

void add_share(const Storage& storage, const Folder& folder, std::uint32_t shard,
               const Manifest& manifest) {
  const std::string name = share_name(manifest.id, shard);
  const std::string text = to_json(manifest);
  publish(storage, folder, folder.create_file(name + ".unfinished"), text, name);
}

std::vector<std::uint32_t> commit_shares(const Storage& storage, const Path& path) {
  const std::optional<Folder> series = storage.find(path.parent_path());
  const std::optional<Folder> folder = storage.find(path);
  const std::optional<std::uint64_t> id = id_of_shares(path.filename());
  if (!series || !folder || !id) return {};
  const File lock = await_lock(*folder);
  if (!storage.find(path)) {  // Another shard has just committed it.
    folder->remove_file(kCommitLockName);
    return {};
  }
  if (!folder->find_file(kManifestName)) {
    std::map<std::uint32_t, Manifest> shares = read_shares(*folder, *id);
    const std::uint32_t count = shares.empty() ? 1 : shares.begin()->second.shards.count;
    std::vector<std::uint32_t> missing;
    for (std::uint32_t shard = 0; shard < count; ++shard) {
      if (!shares.contains(shard)) missing.push_back(shard);
    }
    if (!missing.empty()) return missing;
    Manifest manifest = merge_shares(std::move(shares));
    manifest.step = next_step(storage, series->path(), manifest.version);
    commit(storage, *folder, manifest);
  }
  series->rename(path.filename(), step_folder(open_chain_entry(*folder).manifest.step));
  series->sync();
  folder->remove_file(kCommitLockName);
  return {};
}

void commit_all_shares(const Storage& storage, const Path& series) {
  const std::optional<Folder> folder = storage.find(series);
  if (!folder) return;
  for (const std::string& name : folder->list()) {
    if (!id_of_shares(name)) continue;
    const std::vector<std::uint32_t> missing = commit_shares(storage, series / name);
    require(missing.empty(),
            "{} lacks the rows of shard {}: stop the servers that still have them, or remove that "
            "folder to go on from an earlier checkpoint",
            (series / name).string(), fmt::join(missing, ", "));
  }
}

}  // namespace hotrow::checkpoint
