// ShardContents is the view of a shard that saves and restores work on.

#pragma once

#include "host/checkpoint/files.h"
#include "host/shard/homes/home_directory.h"
#include "host/shard/homes/whole_tables.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/turn.h"
#include "host/shard/variables/variable_store.h"

namespace hotrow {

// Which shard of a job this is, the files that it may use, and how it knows to end a Turn.
struct ShardSite {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  checkpoint::Storage storage = checkpoint::Storage::anywhere();
  std::function<bool()> is_awaited{};

  Turn begin_turn(Duration longest = kUsualTurn) const { return Turn(longest, is_awaited); }
};

struct ShardContents {
  const ShardSite& site;
  Device& device;
  TableCatalog& tables;
  HomeDirectory& directory;
  WholeTables& whole_tables;
  VariableStore& variables;
};

}  // namespace hotrow
