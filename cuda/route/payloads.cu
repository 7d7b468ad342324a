#include "cuda/route/payloads.cuh"
#include "cuda/runtime/stored_vec.cuh"

namespace hotrow::gpu {
namespace {

constexpr std::size_t kPayloadAlignment = 256;

struct CellGrid {
  std::uint32_t segments;
  std::uint32_t shards;
  bool has_rows;

  __device__ std::size_t at(std::uint32_t segment, std::uint32_t shard) const {
    return std::size_t{segment} * shards + shard;
  }
};

__device__ void place_payload(const BatchRef& batch, CellGrid grid, RouteCounts tally,
                              std::byte* buffer, Cell* cells, std::uint32_t shard) {
  const auto count = [&](std::uint32_t segment) { return tally.counts[grid.at(segment, shard)]; };
  const auto values = [&](std::uint32_t segment) {
    return grid.has_rows ? PayloadLayout::padded_values(count(segment), batch.segments[segment].dim)
                         : 0;
  };
  PayloadExtent extent{};
  std::size_t key_count = 0;
  for (std::uint32_t segment = 0; segment < grid.segments; ++segment) {
    key_count += count(segment);
    extent.values += values(segment);
  }
  extent.key_bytes = PayloadLayout::padded_key_bytes(key_count);
  const std::size_t bytes = extent.key_bytes + extent.values * sizeof(float);
  extent.offset = atomicAdd(tally.bytes_used, round_up(bytes, +kPayloadAlignment));
  tally.extents[shard] = extent;

  auto* keys = reinterpret_cast<Key*>(buffer + extent.offset);
  auto* rows = reinterpret_cast<float*>(buffer + extent.offset + extent.key_bytes);
  for (std::uint32_t segment = 0; segment < grid.segments; ++segment) {
    cells[grid.at(segment, shard)].keys = keys;
    cells[grid.at(segment, shard)].rows = rows;
    keys += count(segment);
    rows += values(segment);
  }
}

__global__ void place(BatchRef batch, CellGrid grid, RouteCounts tally, std::byte* buffer,
                      Cell* cells) {
  for_each_index(grid.shards, [&](std::uint32_t shard) {
    place_payload(batch, grid, tally, buffer, cells, shard);
  });
  for_each_index(grid.segments, [&](std::uint32_t segment) {
    std::uint32_t id = batch.segments[segment].begin;
    for (std::uint32_t shard = 0; shard < grid.shards; ++shard) {
      cells[grid.at(segment, shard)].first_id = id;
      id += tally.counts[grid.at(segment, shard)];
    }
  });
}

__device__ void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  for_each_index(static_cast<std::uint32_t>(bytes / sizeof(uint4)), [&](std::uint32_t i) {
    reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
  });
}

// Format is void to keep the floats.
template <class Format>
__global__ void deliver(const std::byte* buffer, const PayloadExtent* extents,
                        std::byte* const* destinations) {
  if (destinations[blockIdx.y] == nullptr) return;
  const PayloadExtent extent = extents[blockIdx.y];
  const std::byte* const from = buffer + extent.offset;
  std::byte* const to = destinations[blockIdx.y] + extent.offset;
  if constexpr (std::is_void_v<Format>) {
    copy_bytes(to, from, extent.key_bytes + extent.values * sizeof(float));
  } else {
    copy_bytes(to, from, extent.key_bytes);
    narrow_values<Format>(reinterpret_cast<std::uint16_t*>(to + extent.key_bytes),
                          reinterpret_cast<const float*>(from + extent.key_bytes), extent.values);
  }
}

}  // namespace

std::size_t payload_buffer_bytes(const Batch& batch, const Packing& packing,
                                 std::span<const std::uint32_t> most_keys) {
  constexpr std::size_t kMostPadding = 16;
  std::size_t bytes = packing.shards.count * (kPayloadAlignment + kMostPadding * most_keys.size());
  for (std::size_t i = 0; i < most_keys.size(); ++i) {
    const std::size_t dim = packing.contents == Contents::kKeys ? 0 : batch.segments()[i].dim;
    bytes += most_keys[i] * (sizeof(Key) + dim * sizeof(float));
  }
  return bytes;
}

void place_cells(const DeviceBatch& batch, const Packing& packing, RouteCounts tally,
                 std::byte* buffer, Cell* cells) {
  const CellGrid grid{static_cast<std::uint32_t>(batch.segments().size()), packing.shards.count,
                      packing.contents != Contents::kKeys};
  launch(batch.queue(), place, grid_for(std::max(grid.segments, grid.shards)), batch.ref(), grid,
         tally, buffer, cells);
}

void copy_payloads(const Queue& queue, const Buffer& buffer, const PayloadExtent* extents,
                   std::byte* const* destinations, std::uint32_t shards, Precision precision) {
  const dim3 grid(grid_for(buffer.size() / sizeof(uint4) / shards).x, shards);
  if (precision == Precision::kFloat32) {
    return launch(queue, deliver<void>, grid, buffer.data(), extents, destinations);
  }
  with_narrow_format(precision, [&](auto format) {
    launch(queue, deliver<decltype(format)>, grid, buffer.data(), extents, destinations);
  });
}

}  // namespace hotrow::gpu
