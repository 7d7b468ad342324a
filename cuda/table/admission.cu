#include "cuda/table/admission.cuh"
#include "cuda/table/key_set.cuh"
#include "cuda/table/usage.cuh"

namespace hotrow::gpu {
namespace {

__global__ void choose_absent(const std::uint32_t* ids, std::uint32_t count, bool* chosen) {
  for_each_index(count, [&](std::uint32_t i) { chosen[i] = ids[i] == kNoRow; });
}

// `ids` are those of the keys' sightings.
__global__ void choose_admitted(BatchRef batch, AdmittingTables tables, const std::uint32_t* ids,
                                KeySet seen, bool* chosen) {
  const Feature feature = batch.features[blockIdx.y];
  const TableRef sightings = tables.sightings[feature.segment];
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    const bool must_wait = in_range && chosen[position] &&
                           sightings.arena.usage(ids[position] - sightings.first_id).pulls() <
                               tables.rules[feature.segment].pulls;
    if (must_wait) chosen[position] = false;
    const bool counts =
        must_wait && seen.insert(batch, feature.segment, feature.keys[i], position) == position;
    const Peers counted = Peers::where(counts);
    if (counts && counted.leads())
      atomicAdd(&tables.tables[feature.segment].state->unadmitted, counted.size());
  });
}

}  // namespace

void Admitter::admit_keys(const DeviceBatch& batch, AdmittingTables tables, std::uint32_t* ids,
                          Claim* claims, RemovalLogRef log) {
  const Queue& queue = batch.queue();
  const std::uint32_t size = batch.host().size();
  bool* const chosen = chosen_space_.reserve<bool>(queue, size);
  const KeySet seen(queue, batch.host(), set_space_);

  find_keys(batch, tables.tables, ids);
  note_use(batch, tables.tables, ids, false);
  launch(queue, choose_absent, grid_for(size), ids, size, chosen);
  find_or_insert_keys(batch, tables.sightings, ids, claims, {.chosen = chosen});
  note_use(batch, tables.sightings, ids, true);

  launch(queue, choose_admitted, batch.grid_over_keys(), batch.ref(), tables, ids, seen, chosen);
  find_or_insert_keys(batch, tables.tables, ids, claims, {.chosen = chosen});
  note_use(batch, tables.tables, ids, true);
  erase_keys(batch, tables.sightings, log, chosen);
}

}  // namespace hotrow::gpu
