#include "cuda/route/cells.cuh"
#include "cuda/table/key_set.cuh"

namespace hotrow::gpu {
namespace {

// owners[position] becomes the position that stands for its key, and ranks[owner] that key's
// place in its cell.
__global__ void find_distinct(BatchRef batch, ShardMap shards, KeySet seen, std::uint32_t* owners,
                              std::uint32_t* ranks, std::uint32_t* counts) {
  const Feature feature = batch.features[blockIdx.y];
  const std::uint32_t home = batch.segments[feature.segment].home;
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    std::uint32_t shard = shards.count;  // for all but owners
    if (in_range) {
      const std::uint32_t owner = seen.insert(batch, feature.segment, feature.keys[i], position);
      owners[position] = owner;
      if (owner == position) shard = shards.shard_of(feature.keys[i], home);
    }
    const Peers same_shard{__match_any_sync(kAllLanes, shard)};
    if (shard == shards.count) return;
    ranks[position] = same_shard.take(&counts[feature.segment * shards.count + shard]);
  });
}

__global__ void place_cells(BatchRef batch, std::uint32_t segments, std::uint32_t shards,
                            const std::uint32_t* counts, Key* const* payloads, Cell* cells,
                            std::uint32_t* tally) {
  if (thread_in_row() == 0) tally[0] = batch.flags->refusal;
  for_each_index(segments * shards,
                 [&](std::uint32_t cell) { tally[1 + cell] = cells[cell].count = counts[cell]; });
  for_each_index(shards, [&](std::uint32_t shard) {
    Key* keys = payloads[shard];
    for (std::uint32_t cell = shard; keys != nullptr && cell < segments * shards; cell += shards) {
      cells[cell].keys = keys;
      keys += counts[cell];
    }
  });
  for_each_index(segments, [&](std::uint32_t segment) {
    std::uint32_t id = batch.segments[segment].begin;
    for (std::uint32_t cell = segment * shards; cell < (segment + 1) * shards; ++cell) {
      cells[cell].first_id = id;
      id += counts[cell];
    }
  });
}

// Replaces every position's owner by its id, and lists each distinct key under that.
__global__ void number_keys(BatchRef batch, ShardMap shards, const Cell* cells, GroupsRef groups,
                            const std::uint32_t* ranks) {
  const Feature feature = batch.features[blockIdx.y];
  const std::uint32_t home = batch.segments[feature.segment].home;
  for_each_index(feature.key_count, [&](std::uint32_t i) {
    const Key key = feature.keys[i];
    const std::uint32_t position = feature.begin + i;
    const std::uint32_t owner = groups.ids[position];
    const std::uint32_t id =
        cells[feature.segment * shards.count + shards.shard_of(key, home)].first_id + ranks[owner];
    if (owner == position) groups.distinct[id] = key;
    groups.ids[position] = id;
  });
}

// A table has no more ids than positions, so each thread checks one position and copies one id. The
// stores are then in order, which matters where a payload is in host memory.
__global__ void copy_keys(BatchRef batch, GroupsRef groups, BatchCells tables) {
  const Feature feature = batch.features[blockIdx.y];
  const TableCells table = tables[feature.segment];
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t at = feature.begin + i;
    const Peers differing =
        Peers::where(in_range && groups.distinct[groups.ids[at]] != feature.keys[i]);
    if (differing.leads()) atomicMax(&batch.flags->refusal, BatchFlags::kOtherKeys);
    if (!in_range) return;
    const Cell& cell = table.cell_of(at);
    if (at - cell.first_id < cell.count) cell.keys[at - cell.first_id] = groups.distinct[at];
  });
}

}  // namespace

void Grouper::group(const DeviceBatch& batch, ShardMap shards, GroupsRef groups,
                    Key* const* payloads, Cell* cells, std::uint32_t* tally) {
  const Queue& queue = batch.queue();
  const auto segments = static_cast<std::uint32_t>(batch.segments().size());
  const std::size_t cell_count = std::size_t{segments} * shards.count;
  auto* const ranks = ranks_.reserve<std::uint32_t>(queue, batch.host().size());
  auto* const counts = counts_.reserve<std::uint32_t>(queue, cell_count);
  queue.fill(counts, 0, cell_count * sizeof(std::uint32_t));
  launch(queue, find_distinct, batch.grid_over_keys(), batch.ref(), shards,
         KeySet(queue, batch.host(), key_set_), groups.ids, ranks, counts);
  launch(queue, place_cells, grid_for(cell_count), batch.ref(), segments, shards.count, counts,
         payloads, cells, tally);
  launch(queue, number_keys, batch.grid_over_keys(), batch.ref(), shards, cells, groups, ranks);
}

void write_keys(const DeviceBatch& batch, GroupsRef groups, BatchCells tables) {
  launch(batch.queue(), copy_keys, batch.grid_over_keys(), batch.ref(), groups, tables);
}

}  // namespace hotrow::gpu
