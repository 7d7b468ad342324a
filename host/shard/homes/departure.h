// A Departure hands out the rows of a table that is leaving its home, a chunk at a time. The table
// stays whole and unchanged until the last chunk has been delivered, so a move that is cut short
// loses nothing, and any client can go on with it.

#pragma once

#include <vector>

#include "host/shard/tables/table_catalog.h"

namespace hotrow {

// The catalog must outlive it.
class Departure {
 public:
  Departure(TableCatalog& tables, std::uint32_t table, ShardMap shards, std::uint32_t home,
            BufferPool staging);
  Departure(const Departure&) = delete;
  Departure& operator=(const Departure&) = delete;
  ~Departure();

  // Whether the table may have been emptied or renumbered, so that the move has to start again.
  bool is_outdated() const { return tables_.replacements() != replacements_; }
  // Returns the records of the current chunk for each other shard, and sets `bytes` to their sizes.
  Buffer next_rows(std::vector<std::uint64_t>& bytes);
  // Call it once those have been delivered. After the last chunk it leaves the table with only this
  // shard's share, and returns true.
  bool advance();

 private:
  void keep(const Records& own);
  void erase_others_rows();

  TableCatalog& tables_;
  std::uint32_t table_;
  ShardMap shards_;
  std::uint32_t home_;
  BufferPool staging_;
  // This unnamed table collects the rows that stay, since a table cannot give memory back. If there
  // is no room for it, the others are erased from the original instead.
  std::optional<std::uint32_t> own_share_;
  std::uint64_t replacements_;
  std::uint64_t cursor_ = 0;
  // This is where the chunk that was last handed out ends.
  std::optional<std::uint64_t> next_cursor_;
};

}  // namespace hotrow
