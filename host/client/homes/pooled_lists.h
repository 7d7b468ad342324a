// PooledLists holds the features of a call that one shard pools, as the home of their tables.

#pragma once

#include <vector>

#include "host/backend/stager.h"
#include "host/protocol/pooled_keys.h"

namespace hotrow {

// Returns whether a table's home should pool a call that has that many keys and rows for it.
inline bool has_long_bags(std::size_t keys, std::size_t rows) {
  return keys >= 2 * rows && rows != 0;
}

// The features' arrays must outlive it.
class PooledLists {
 public:
  // Moves the features that homes should pool from the batch to the result, which is by shard.
  // Their tables stay in the batch, with no keys. `ids` gives each table's TableSpec::id, by its
  // number.
  static std::vector<PooledLists> take_from(Batch& batch, std::span<const std::uint64_t> ids,
                                            std::uint32_t shards);

  const std::vector<protocol::PooledKeys>& heads() const { return heads_; }

  // Queues the copies of the inputs to `to`, and for a push of the rows after them.
  void write(std::byte* to, bool with_rows, Stager& stager);
  // Call it once the device has done that. Throws InvalidArgument for offsets that are out of
  // order.
  void check_offsets() const;
  // Queues the copies of a reply's rows, in the device's memory, into the features.
  void read_rows(const Buffer& rows, Device& device) const;

 private:
  std::vector<protocol::PooledKeys> heads_;
  std::vector<Feature> features_;
  // These are copies of the features' offsets in host memory.
  std::vector<Buffer> offsets_;
};

}  // namespace hotrow
