#pragma once

#include "host/shard/checkpoints/shard_contents.h"

// What a server that is stopped does with rows that no checkpoint holds, and how it finds them
// again.
namespace hotrow {

struct LastSave {
  // All the shards must give the same.
  std::uint64_t id = 0;
  Sharding sharding = Sharding::kHash;
  // Only shard 0's counts.
  Metadata metadata{};
  // An earlier one, which is removed once this one is whole.
  std::optional<checkpoint::Path> replaced{};
};

// Writes the shard's share of that checkpoint to the series "unsaved" in its data folder, and
// commits the checkpoint if that was the last share.
void save_share(ShardContents shard, const LastSave& save);
// Whether the checkpoint is in that series.
bool is_last_save(const checkpoint::Storage& storage, const checkpoint::Path& checkpoint);

// The newest checkpoint at a path, which may also be a data folder that shares were saved in.
// Throws InvalidArgument if several jobs have left theirs there.
checkpoint::Checkpoint open_to_serve(const checkpoint::Storage& storage, const std::string& path);

}  // namespace hotrow
