// Scores a table's records against queries, in the order that host/rows/ranking.h lays down.

#pragma once

#include <span>
#include <vector>

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"
#include "host/rows/ranking.h"

namespace hotrow::gpu {

// Rows of one table with their keys, in memory that the device can read.
struct ListedRows {
  RecordFormat format;
  ArenaRef arena;
  const Key* keys = nullptr;
  const std::uint32_t* rows = nullptr;
  std::uint32_t count = 0;
};

// Does what TableStore::rank does, and waits for the device.
std::vector<Candidate> rank_rows(const Queue& queue, const ListedRows& listed,
                                 std::span<const float> queries, std::span<const ScoredKey> floors);

}  // namespace hotrow::gpu
