#pragma once

#include "host/checkpoint/checkpoint.h"

// Makes a checkpoint appear at once, by renaming its manifest into place. Files carry their
// checkpoint's id, so one can be written beside another that it replaces. Nothing here removes a
// file that hotrow did not name, or one that a link leads to.
namespace hotrow::checkpoint {

// For the checkpoint with that id. Throws InvalidArgument if the folder holds something that may
// not be replaced. It does not wait for the disk.
Folder prepare_folder(const Storage& storage, const Path& path, std::uint64_t id);
// Writes `text` to a file of `folder`, and gives it `name` once all else there is on the disk.
void publish(const Storage& storage, const Folder& folder, File draft, const std::string& text,
             const std::string& name);
// The parts must be on the disk. Removes the files of the checkpoint that it replaces.
void commit(const Storage& storage, const Folder& folder, const Manifest& manifest);
// Removes what unfinished saves have left, and the folder too if that empties it.
void remove_leftovers(const Storage& storage, const Path& path);
void remove_checkpoint(const Storage& storage, const Path& path);

// The folders in `folder` whose manifests can be read, by name.
std::map<std::string, Manifest> readable_manifests(const Folder& folder);

}  // namespace hotrow::checkpoint
