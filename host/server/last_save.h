#pragma once

#include "host/server/shard_contents.h"

// What a server that is stopped does with rows that no checkpoint holds, and how it finds them
// again.
namespace hotrow {

// Writes the shard's share of the checkpoint with that id to the series "unsaved" in its data
// folder, and commits the checkpoint if that was the last share. All the shards must give the same
// id.
void save_share(ShardContents shard, std::uint64_t id, Sharding sharding);

// The newest checkpoint at a path, which may also be a data folder that shares were saved in.
checkpoint::Checkpoint open_to_serve(const checkpoint::Storage& storage, const std::string& path);

}  // namespace hotrow
