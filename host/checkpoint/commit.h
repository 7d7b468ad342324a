// A checkpoint appears all at once, when its manifest is renamed into place. Files carry their
// checkpoint's id, so one can be written beside another that it replaces. Nothing here removes a
// file that hotrow did not name, or one that a symbolic link leads to.

#pragma once

#include "host/checkpoint/checkpoint.h"

namespace hotrow::checkpoint {

// Readies a folder for the checkpoint with that id, without waiting for the disk. Throws
// InvalidArgument if the folder holds something that may not be replaced.
Folder prepare_folder(const Storage& storage, const Path& path, std::uint64_t id);
// Writes `text` to a draft in `folder`, and renames it once it and the folder are on the disk.
void publish(const Storage& storage, const Folder& folder, File draft, const std::string& text,
             const std::string& name);
// The parts must be on the disk. Removes the files of the checkpoint that it replaces.
void commit(const Storage& storage, const Folder& folder, const Manifest& manifest);
// Removes what unfinished saves have left, and the folder too if that empties it.
void remove_leftovers(const Storage& storage, const Path& path);
void remove_checkpoint(const Storage& storage, const Path& path);

// Returns the manifests that can be read in the subfolders, by the subfolders' names.
std::map<std::string, Manifest> readable_manifests(const Folder& folder);

}  // namespace hotrow::checkpoint
