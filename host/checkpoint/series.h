// A series is a folder of checkpoints, each in a folder named for its step. A Path is resolved.

#pragma once

#include "host/checkpoint/checkpoint.h"

namespace hotrow::checkpoint {

std::string step_folder(std::uint64_t step);
// Returns the step that the path's last name stands for, if any.
std::optional<std::uint64_t> step_of(const Path& path);

// Both lists of paths are newest first.
struct Listing {
  std::vector<std::string> committed;
  std::vector<std::string> unfinished;
};
// A single checkpoint lists only itself, and a path where there is nothing lists nothing. Of a
// series, it looks no further back than the `most` newest that are committed.
Listing list_checkpoints(const Storage& storage, const Path& path, std::size_t most = SIZE_MAX);
std::string describe_unfinished(const std::string& path);
// Throws InvalidArgument if the listing is empty, and DataLoss if nothing in it was finished.
std::string newest_of(const Listing& listing, const std::string& path);
// `path` is that of a checkpoint or a series, as the user gave it.
Checkpoint open_newest(const Storage& storage, const std::string& path);

// Keeps that many of the newest whole checkpoints, and whatever those build on.
void prune(const Storage& storage, const Path& series, std::uint32_t keep);
// Takes a checkpoint out of its series, and returns its new path.
std::string set_aside(const Storage& storage, const Path& path);

}  // namespace hotrow::checkpoint
