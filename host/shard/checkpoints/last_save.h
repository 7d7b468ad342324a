// A server that is stopped saves the rows that no checkpoint holds, and finds them again later.

#pragma once

#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

struct LastSave {
  // All the shards must give the same id.
  std::uint64_t id = 0;
  Sharding sharding = Sharding::kHash;
  // Only shard 0's metadata is kept.
  Metadata metadata{};
  // An earlier such save, which is removed once this one is whole.
  std::optional<checkpoint::Path> replaced{};
};

// Writes the shard's share of that checkpoint to the series "unsaved" in its data folder, and
// commits the checkpoint if that was the last share.
void save_share(ShardContents shard, const LastSave& save);
// Returns whether the checkpoint is in that series.
bool is_last_save(const checkpoint::Storage& storage, const checkpoint::Path& checkpoint);

// Opens the newest checkpoint at a path, which may also be a data folder that shares were saved in.
// Throws InvalidArgument if several jobs have left theirs there.
checkpoint::Checkpoint open_to_serve(const checkpoint::Storage& storage, const std::string& path);

}  // namespace hotrow
