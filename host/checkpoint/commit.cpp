#include "host/checkpoint/commit.h"

#include <algorithm>
#include <set>

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow::checkpoint {
namespace {

void remove_unlisted(const Folder& folder, const Manifest& manifest) {
  std::set<std::string> listed;
  for (const Part& part : manifest.parts) listed.insert(part.file);
  std::vector<std::string> names = folder.list();
  std::ranges::stable_sort(names, {}, is_draft_name);  // Parts must never be without their draft.
  for (const std::string& name : names) {
    if (has_file_prefix(name) && !listed.contains(name)) folder.remove_file(name);
  }
}

bool is_link(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_symlink(path, ignored);
}

Manifest replaceable_manifest(const Storage& storage, const Folder& folder) {
  const std::string path = folder.path();
  Manifest manifest;
  try {
    manifest = open_chain_entry(folder).manifest;
  } catch (const DataLoss& error) {
    throw InvalidArgument(fmt::format("{} is not replaced, since {}", path, error.what()));
  }
  if (const std::optional<Folder> above = storage.find(folder.path().parent_path())) {
    for (const auto& [name, sibling] : readable_manifests(*above)) {
      require(!sibling.parent || sibling.parent->id != manifest.id ||
                  sibling.parent->folder != folder.path().filename(),
              "{} is not replaced, since the incremental checkpoint {} builds on it", path, name);
    }
  }
  return manifest;
}

}  // namespace

Folder prepare_folder(const Storage& storage, const Path& path, std::uint64_t id) {
  require(!is_link(path), "{} is a symbolic link, so it is not replaced", path.string());
  Folder folder = storage.create(path);
  remove_unlisted(folder,
                  is_committed(folder) ? replaceable_manifest(storage, folder) : Manifest{});
  try {
    folder.create_file(draft_name(id));
  } catch (const IoError&) {
    remove_leftovers(storage, path);
    throw;
  }
  return folder;
}

void publish(const Storage& storage, const Folder& folder, File draft, const std::string& text,
             const std::string& name) {
  draft.write(0, std::as_bytes(std::span(text)));
  draft.sync();
  draft.close();
  storage.sync_ancestors(folder.path());
  folder.sync();  // The parts' names must reach the disk before this one does.
  folder.rename(draft.path().filename(), name);
  folder.sync();
}

void commit(const Storage& storage, const Folder& folder, const Manifest& manifest) {
  validate(manifest);
  const ChainEntry link{folder, manifest};
  try {
    for (const Part& part : manifest.parts) link.open(part);
  } catch (const DataLoss& error) {
    throw IoError(
        fmt::format("{}; do all servers share this folder, and no other job?", error.what()));
  }
  const std::string text = to_json(manifest);
  require(text.size() <= kMaxManifestBytes, "a manifest can have {} bytes", kMaxManifestBytes);
  publish(storage, folder, folder.open_for_writing(draft_name(manifest.id)), text, kManifestName);
  try {
    remove_unlisted(folder, manifest);
  } catch (const IoError& error) {
    log_warning(error.what());
  }
}

void remove_leftovers(const Storage& storage, const Path& path) {
  const std::optional<Folder> folder = storage.find(path);
  if (!folder || is_link(path)) return;
  if (is_committed(*folder)) {
    // A commit that failed at its last sync may still be undone by a crash.
    folder->sync();
    return remove_unlisted(*folder, open_chain_entry(*folder).manifest);
  }
  remove_unlisted(*folder, {});
  if (const std::optional<Folder> above = storage.find(path.parent_path())) {
    above->remove_folder(path.filename());
  }
}

void remove_checkpoint(const Storage& storage, const Path& path) {
  const std::optional<Folder> folder = storage.find(is_link(path) ? path.parent_path() : path);
  if (!folder) return;
  if (is_link(path)) return folder->remove_file(path.filename());
  folder->rename(kManifestName, draft_name(0));
  remove_leftovers(storage, path);
}

std::map<std::string, Manifest> readable_manifests(const Folder& folder) {
  std::map<std::string, Manifest> manifests;
  for (const std::string& name : folder.list()) {
    try {
      const std::optional<Folder> child = folder.find_folder(name);
      if (child && child->find_file(kManifestName))
        manifests[name] = open_chain_entry(*child).manifest;
    } catch (const Error& error) {
      log_debug(error.what());
    }
  }
  return manifests;
}

}  // namespace hotrow::checkpoint
