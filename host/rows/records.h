// Records holds rows of one table with their optimizer state, packed, in host memory.

#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "host/base/buffer_pool.h"
#include "host/rows/hash.h"
#include "host/rows/table_spec.h"
#include "host/rows/usage.h"

namespace hotrow {

// How much of a table to move at a time.
inline constexpr std::size_t kRecordChunkBytes = std::size_t{4} << 20;

struct Records {
  Buffer keys;
  Buffer weights{};
  // What follows the weights in each record. It may be left out.
  Buffer state{};
  // A SavedUsage for each row, if the table keeps usage. It may be left out too.
  Buffer usage{};

  static Records allocate(const RecordFormat& format, std::size_t count, const BufferPool& pool);

  std::size_t size() const { return keys.size() / sizeof(Key); }
  std::size_t bytes() const { return keys.size() + weights.size() + state.size() + usage.size(); }
  std::span<const Key> key_list() const { return {keys.as<Key>(), size()}; }

  Records slice(std::size_t first, std::size_t count) const;
  // Calls visit(slice) for slices of up to kRecordChunkBytes.
  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    for (std::size_t first = 0; first < size();) {
      const std::size_t count = std::min(kRecordChunkBytes / (bytes() / size()), size() - first);
      visit(slice(first, count));
      first += count;
    }
  }
  // Overwrites row `to` with one of `source`, which may be this.
  void copy_row(std::size_t to, const Records& source, std::size_t from) const;
  // Moves the rows whose keys pass to the front, and returns them.
  template <class Test>
  Records keep_if(const Test& passes) const {
    std::size_t kept = 0;
    for (std::size_t row = 0; row < size(); ++row) {
      if (passes(keys.as<Key>()[row])) copy_row(kept++, *this, row);
    }
    return slice(0, kept);
  }
  // Returns copies of the rows, by the shard that hashing gives their keys to.
  std::vector<Records> by_shard(ShardMap shards, const BufferPool& pool) const;
  // These write the columns end to end, which takes bytes(), and read them back.
  void write_to(std::byte* to) const;
  void read_from(const std::byte* from) const;
  // Returns a hash of one row's weights and state.
  std::uint64_t hash_row(std::size_t row, std::uint64_t seed) const;
};

// Adds one shard's share of a table to the whole.
inline void add_shard(TableStats& total, const TableStats& shard) {
  total = {total.rows + shard.rows, std::max(total.steps, shard.steps),
           total.skipped_rows + shard.skipped_rows};
}

void add_shard(TableOccupancy& total, const TableOccupancy& shard);

bool all_finite(std::span<const float> values);

}  // namespace hotrow
