// These kernels lay out and finish payloads on the device. The sizes depend on counts that only the
// device knows, and asking for those first would make the host wait twice.

#pragma once

#include "cuda/table/device_batch.cuh"
#include "host/backend/router.h"

namespace hotrow::gpu {

// A cell holds the distinct keys of one table on one shard. Their ids follow those of the shard
// before, and a table's first id is its first position in the batch, so ids sort by table.
struct Cell {
  Key* keys;
  float* rows;
  std::uint32_t first_id;
};

// Locates one shard's payload, with its rows as floats, in the buffer that all payloads share.
struct PayloadExtent {
  std::size_t offset;
  std::size_t key_bytes;
  std::size_t values;
};

// Points to the counts and extents that routing leaves in device memory.
struct RouteCounts {
  PayloadExtent* extents;
  unsigned long long* bytes_used;  // starts at 0
  std::uint32_t* counts;           // by cell
};

// Returns enough bytes for all payloads, if segment i has at most most_keys[i] distinct keys.
std::size_t payload_buffer_bytes(const Batch& batch, const Packing& packing,
                                 std::span<const std::uint32_t> most_keys);

// Sets the extents and the cells from the counts.
void place_cells(const DeviceBatch& batch, const Packing& packing, RouteCounts tally,
                 std::byte* buffer, Cell* cells);

// Copies each payload, at `precision`, to the same offset in destinations[shard] unless that is
// null. Destinations may be pinned host memory.
void copy_payloads(const Queue& queue, const Buffer& buffer, const PayloadExtent* extents,
                   std::byte* const* destinations, std::uint32_t shards, Precision precision);

}  // namespace hotrow::gpu
