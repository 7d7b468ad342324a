#include "cuda/runtime/launch.cuh"
#include "cuda/table/compaction.cuh"

// A table of `size` rows has as many gaps below row `size` as it has rows from there on. One kernel
// lists the gaps, and the next gives each of those rows one of them.
namespace hotrow::gpu {
namespace {

// The list takes the place of the stack of erased rows, which will be empty afterwards.
__global__ void list_gaps(ArenaRef arena, std::uint32_t size, std::uint32_t* listed) {
  for_each_index_by_warp(size, [&](std::uint32_t row, bool in_range) {
    const bool is_gap = in_range && !arena.usage(row).is_live();
    const Peers finders = Peers::where(is_gap);
    if (is_gap) arena.free_row(finders.take(listed)) = row;
  });
}

// Each lane finds a gap for its row, and then the warp copies those records one after another.
__global__ void fill_gaps(TableRef table, std::uint32_t size, std::uint32_t rows_used,
                          std::uint32_t* filled) {
  const ArenaRef arena = table.arena;
  for_each_index_by_warp(rows_used - size, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t row = size + i;
    const Usage usage = in_range ? arena.usage(row) : Usage{};
    const Peers movers = Peers::where(usage.is_live());
    std::uint32_t gap = 0;
    if (usage.is_live()) {
      gap = arena.free_row(movers.take(filled));
      arena.usage(gap) = usage;
      if (RowMark* const marks = table.state->marks) marks[gap] = marks[row];
      table.index.point_to(usage.key, gap);
    }
    for (Peers left = movers; left.mask != 0; left.mask &= left.mask - 1) {
      const float* const from = arena.record(__shfl_sync(kAllLanes, row, left.leader()));
      float* const to = arena.record(__shfl_sync(kAllLanes, gap, left.leader()));
      for (std::uint32_t at = lane(); at < arena.stride; at += kWarpLanes) to[at] = from[at];
    }
  });
}

__global__ void forget_gaps(TableState* state) {
  if (thread_in_row() != 0) return;
  state->rows_used = state->size();
  state->free_rows = 0;
}

}  // namespace

void compact_rows(const Queue& queue, const TableRef& table, const TableState& state) {
  std::uint32_t* const counts = table.state->move_counts.data();
  queue.fill(counts, 0, sizeof state.move_counts);
  launch(queue, list_gaps, grid_for(state.size()), table.arena, state.size(), counts);
  launch(queue, fill_gaps, grid_for(state.rows_used - state.size()), table, state.size(),
         state.rows_used, counts + 1);
  launch(queue, forget_gaps, grid_for(1), table.state);
}

}  // namespace hotrow::gpu
