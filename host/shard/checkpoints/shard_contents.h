// ShardContents is the view of a shard that saves and restores work on.

#pragma once

#include "host/base/deadline.h"
#include "host/checkpoint/files.h"
#include "host/shard/homes/home_directory.h"
#include "host/shard/homes/whole_tables.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/variables/variable_store.h"

namespace hotrow {

// Which shard of a job this is, and the files that it may use.
struct ShardSite {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  checkpoint::Storage storage = checkpoint::Storage::anywhere();
};

struct ShardContents {
  const ShardSite& site;
  Device& device;
  TableCatalog& tables;
  HomeDirectory& directory;
  WholeTables& whole_tables;
  VariableStore& variables;
};

// Repeats `step` until it returns false or the turn is over. Returns whether the work is done.
template <class Step>
bool work_until(const Deadline& turn, const Step& step) {
  while (step()) {
    if (turn.passed()) return false;
  }
  return true;
}

}  // namespace hotrow
