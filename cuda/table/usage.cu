#include "cuda/table/usage.cuh"

namespace hotrow::gpu {
namespace {

// Of the threads that share a row, only one finds the old stamp, and it alone counts the pull.
__device__ void note(Usage& usage, std::uint64_t step, bool is_pull, bool heats) {
  const Usage seen = usage;
  const std::uint32_t stamp = seen.stamp_after(step, is_pull);
  const bool is_first = stamp != seen.stamp && atomicExch(&usage.stamp, stamp) != stamp;
  std::uint32_t added = is_first && is_pull && seen.pulls() != Usage::kMaxPulls ? 1 : 0;
  if (heats && seen.heat() < Usage::kMaxHeat) added += Usage::kOneHeat;
  if (added != 0) atomicAdd(&usage.counts, added);
}

__global__ void note_uses(BatchRef batch, const TableRef* tables, const std::uint32_t* ids,
                          bool is_pull) {
  if (batch.is_refused()) return;
  const Feature feature = batch.features[blockIdx.y];
  const TableRef table = tables[feature.segment];
  if (!table.is_tracked) return;
  TableState& state = *table.state;
  const bool heats = is_pull && state.is_tiered;
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t id = in_range ? ids[feature.begin + i] : kNoRow;
    const bool has_row = table.has(id);
    if (has_row) note(table.arena.usage(id - table.first_id), state.steps, is_pull, heats);
    if (has_row && state.format.keeps_usage) state.note_change(id - table.first_id);
    if (!heats) return;
    const Peers pulled = Peers::where(has_row);
    const Peers hit = Peers::where(has_row && id - table.first_id < state.gpu_rows);
    if (!pulled.leads()) return;
    atomicAdd(&state.pulled_keys, pulled.size());
    atomicAdd(&state.gpu_hits, hit.size());
  });
}

__global__ void copy_pulls(BatchRef batch, const TableRef* tables, const std::uint32_t* ids,
                           std::uint32_t* pulls) {
  const Feature feature = batch.features[blockIdx.y];
  const TableRef table = tables[feature.segment];
  for_each_index(feature.key_count, [&](std::uint32_t i) {
    const std::uint32_t id = ids[feature.begin + i];
    pulls[feature.begin + i] =
        table.is_tracked && table.has(id) ? table.arena.usage(id - table.first_id).pulls() : 0;
  });
}

__global__ void copy_samples(TableRef table, std::uint32_t count, Usage* samples) {
  const std::uint32_t used = table.state->rows_used;
  const std::uint64_t apart = std::max(ceil_div(used, +kUsageSamples), 1U);
  for_each_index(count, [&](std::uint32_t i) {
    samples[i] =
        i * apart < used ? table.arena.usage(static_cast<std::uint32_t>(i * apart)) : Usage{};
  });
}

}  // namespace

void note_use(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
              bool is_pull) {
  launch(batch.queue(), note_uses, batch.grid_over_keys(), batch.ref(), tables, ids, is_pull);
}

void read_pulls(const DeviceBatch& batch, const TableRef* tables, const std::uint32_t* ids,
                std::uint32_t* pulls) {
  launch(batch.queue(), copy_pulls, batch.grid_over_keys(), batch.ref(), tables, ids, pulls);
}

UsageSample::UsageSample(const Queue& queue, const TableRef& table, std::size_t most_rows,
                         const BufferPool& pinned)
    : count_(static_cast<std::uint32_t>(std::min<std::size_t>(most_rows, kUsageSamples))),
      samples_(pinned.acquire(count_ * sizeof(Usage))) {
  launch(queue, copy_samples, grid_for(count_), table, count_, samples_.as<Usage>());
}

std::vector<Usage> UsageSample::live_rows() const {
  std::vector<Usage> live(samples_.as<Usage>(), samples_.as<Usage>() + count_);
  std::erase_if(live, [](const Usage& usage) { return !usage.is_live(); });
  return live;
}

}  // namespace hotrow::gpu
