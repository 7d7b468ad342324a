// Shards can write a checkpoint with no client to lead them, as when each is stopped. Each puts its
// share in one folder of a series. Whoever finds all of them there commits that folder, and makes
// it the series' newest step. Paths must be resolved.

#pragma once

#include "host/checkpoint/checkpoint.h"

namespace hotrow::checkpoint {

// Returns the folder for the shares of the checkpoint with that id. Any shard may ask first.
Folder prepare_shares(const Storage& storage, const Path& series, std::uint64_t id);
// `manifest` lists that shard's parts, which must be on the disk. Only shard 0 knows which
// variables are whole, so another shard must keep each variable in files of its own.
void add_share(const Storage& storage, const Folder& folder, std::uint32_t shard,
               const Manifest& manifest);

// Commits the folder if it has every share. Returns the shards whose shares it lacks.
std::vector<std::uint32_t> commit_shares(const Storage& storage, const Path& path);
// Commits all such folders of a series. Throws InvalidArgument if one lacks a share, since the
// series' newest checkpoint is then older than the rows that were last served.
void commit_all_shares(const Storage& storage, const Path& series);

}  // namespace hotrow::checkpoint
