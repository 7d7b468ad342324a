// Lays out and finishes payloads on the device. Their sizes depend on counts that only the device
// knows, and asking for those first would make the host wait twice.

#pragma once

#include "cuda/table/device_batch.cuh"
#include "host/backend/router.h"

namespace hotrow::gpu {

// The distinct keys of one table on one shard. Their ids follow those of the shard before, and a
// table's first is its first position, so ids sort by table.
struct Cell {
  Key* keys;
  float* rows;
  std::uint32_t first_id;
};

// One shard's payload, with its rows as floats, within the buffer that all of them share.
struct PayloadExtent {
  std::size_t offset;
  std::size_t key_bytes;
  std::size_t values;
};

// Where a routing's results are, in device memory.
struct RouteCounts {
  PayloadExtent* extents;
  unsigned long long* bytes_used;  // starts at 0
  std::uint32_t* counts;           // by cell
};

// Enough for all payloads, if each segment has no more distinct keys than `most_keys` says.
std::size_t payload_buffer_bytes(const Batch& batch, const Packing& packing,
                                 std::span<const std::uint32_t> most_keys);

// Sets the parcels and the cells from the counts.
void place_cells(const DeviceBatch& batch, const Packing& packing, RouteCounts tally,
                 std::byte* buffer, Cell* cells);

// Copies each parcel, at `precision`, to the same offset in destinations[shard] unless that is
// null. Destinations may be pinned host memory.
void copy_payloads(const Queue& queue, const Buffer& buffer, const PayloadExtent* extents,
                   std::byte* const* destinations, std::uint32_t shards, Precision precision);

}  // namespace hotrow::gpu
