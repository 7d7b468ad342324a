// These kernels group a batch's distinct keys into cells, and write them into payloads.

#pragma once

#include "cuda/table/device_batch.cuh"
#include "host/rows/hash.h"

namespace hotrow::gpu {

// A cell holds the distinct keys of one table on one shard. Their ids follow those of the shard
// before, and a table's first id is its first position in the batch, so ids sort by table.
struct Cell {
  Key* keys;
  float* rows;
  std::uint32_t first_id;
  std::uint32_t count;
};

// Presents the cells of one table as a source for gather() and a target for reduce().
struct TableCells {
  const Cell* cells;
  std::uint32_t count;
  std::uint32_t dim;

  __device__ const Cell& cell_of(std::uint32_t id) const {
    std::uint32_t low = 0;
    std::uint32_t high = count;
    while (high - low > 1) {
      const std::uint32_t middle = (low + high) / 2;
      (cells[middle].first_id <= id ? low : high) = middle;
    }
    return cells[low];
  }
  __device__ float* row(std::uint32_t id) const {
    const Cell& cell = cell_of(id);
    return cell.rows + std::size_t{id - cell.first_id} * dim;
  }
};

// Presents all of a batch's cells as an array of TableCells, by segment.
struct BatchCells {
  const Cell* cells;
  const SegmentRef* segments;
  std::uint32_t shards;

  __device__ TableCells operator[](std::uint32_t segment) const {
    return {cells + std::size_t{segment} * shards, shards, segments[segment].dim};
  }
};

// Points to a batch's grouping on the device. Each array has an element for each position.
struct GroupsRef {
  std::uint32_t* ids;  // by position
  Key* distinct;       // by id
};

class Grouper {
 public:
  // Fills `groups`, and lays `cells` out with each shard's keys at payloads[shard], which may be
  // null. It writes the batch's refusal and then each cell's count to `tally`, in pinned memory.
  void group(const DeviceBatch& batch, ShardMap shards, GroupsRef groups, Key* const* payloads,
             Cell* cells, std::uint32_t* tally);

 private:
  Scratch key_set_, ranks_, counts_;
};

// Writes the distinct keys to their cells. If the groups are of other keys than the batch has, it
// sets the batch's refusal to BatchFlags::kOtherKeys.
void write_keys(const DeviceBatch& batch, GroupsRef groups, BatchCells tables);

}  // namespace hotrow::gpu
