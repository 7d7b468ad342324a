#pragma once

#include "host/base/deadline.h"
#include "host/checkpoint/files.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/variables/variable_store.h"

namespace hotrow {

// Which shard of a job this is, and the files that it may use.
struct ShardSite {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  checkpoint::Storage storage = checkpoint::Storage::anywhere();
  // How long a save or restore works before other requests have a turn.
  Duration turn{100};
};

// What saves and restores work on.
struct ShardContents {
  const ShardSite& site;
  Device& device;
  TableCatalog& tables;
  VariableStore& variables;

  // Repeats `step` for one turn, or until it returns false. Returns whether it did.
  template <class Step>
  bool work_a_while(const Step& step) const {
    for (const Deadline turn(site.turn); step();) {
      if (turn.passed()) return false;
    }
    return true;
  }
};

}  // namespace hotrow
