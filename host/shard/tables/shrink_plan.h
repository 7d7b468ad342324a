// A ShrinkPlan says which tables to shrink, and how far, to meet a demand for memory.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "host/backend/table_store.h"

namespace hotrow {

// The room that one table must have once memory has been freed.
struct TableNeed {
  std::uint32_t table = 0;
  // Its rows that cannot be evicted, and the call's keys that have no row yet.
  std::size_t staying = 0;
  std::size_t arriving = 0;
  // The most bytes that may be taken from it, which is 0 unless it evicts.
  std::size_t surplus = 0;

  std::size_t rows() const { return staying + arriving; }
};

// Memory that is wanted besides what those tables need.
struct MemoryDemand {
  // These bytes come from the store's budget(), for scratch or a variable.
  std::size_t working_bytes = 0;
  // These come from its row_budget(), for another table.
  std::size_t table_bytes = 0;
};

struct ShrinkPlan {
  struct Cut {
    TableNeed need;
    // The table keeps room for this many rows, those that are arriving among them.
    std::size_t rows;
  };

  // Memory comes back in blocks, so the first few of these may be enough.
  std::vector<Cut> cuts;
  // They are enough once row_budget() has this much free.
  std::size_t free_bytes = 0;
};

// Tables give in proportion to what they can, the largest first. Returns nothing if all that they
// can give is too little. It changes nothing, so a hopeless demand costs no row.
std::optional<ShrinkPlan> plan_shrinking(TableStore& store, MemoryDemand demand,
                                         std::span<const TableNeed> needs);

}  // namespace hotrow
