#include <algorithm>

#include "cuda/table/tier.cuh"
#include "cuda/table/usage.cuh"

namespace hotrow::gpu {
namespace {

// A pass is due once the misses reach both of these shares: of the GPU's rows, and of all.
constexpr std::uint32_t kGpuRowsPerMiss = 4;
constexpr std::uint32_t kRowsPerMiss = 32;
// Heat is halved this rarely so that even the GPU's coldest row is pulled several times meanwhile.
constexpr std::uint32_t kPassesPerHalving = 32;
constexpr std::uint32_t kMaxSwaps = 1U << 22;

// Marks a place on the stack of free rows, which stands for the row that it holds.
constexpr std::uint32_t kFreePlace = 1U << 31;

// Lists the pairs of rows to swap. The counts may exceed the capacity.
struct Swaps {
  std::uint32_t* cold_on_gpu;
  std::uint32_t* hot_on_host;
  std::uint32_t* counts;
  std::uint32_t capacity;

  __device__ void add(bool wanted, std::uint32_t* list, std::uint32_t* count,
                      std::uint32_t row) const {
    const Peers peers = Peers::where(wanted);
    if (!wanted) return;
    const std::uint32_t at = peers.take(count);
    if (at < capacity) list[at] = row;
  }
  __device__ std::uint32_t size() const {
    const std::uint32_t pairs = std::min(counts[0], counts[1]);
    return std::min(capacity, pairs);
  }
};

__global__ void list_misplaced(TableRef table, std::uint32_t least_heat, bool cools, Swaps swaps) {
  const std::uint32_t gpu_rows = table.state->gpu_rows;
  const auto free_rows = static_cast<std::uint32_t>(table.state->free_rows);
  for_each_index_by_warp(table.state->rows_used, [&](std::uint32_t row, bool in_range) {
    swaps.add(in_range && row < free_rows && table.arena.free_row(row) < gpu_rows,
              swaps.cold_on_gpu, &swaps.counts[0], kFreePlace | row);
    const Usage usage = in_range ? table.arena.usage(row) : Usage{};
    const bool is_hot = usage.heat() >= least_heat;
    swaps.add(usage.is_live() && row < gpu_rows && !is_hot, swaps.cold_on_gpu, &swaps.counts[0],
              row);
    swaps.add(usage.is_live() && row >= gpu_rows && is_hot, swaps.hot_on_host, &swaps.counts[1],
              row);
    if (cools && usage.heat() != 0)
      table.arena.usage(row).counts = usage.pulls() + usage.heat() / 2 * Usage::kOneHeat;
  });
}

// A warp takes each pair.
__global__ void swap_rows(TableRef table, Swaps swaps) {
  const ArenaRef arena = table.arena;
  const std::uint32_t count = swaps.size();
  for (std::uint32_t i = thread_in_row() / kWarpLanes; i < count;
       i += threads_in_row() / kWarpLanes) {
    const std::uint32_t listed = swaps.cold_on_gpu[i];
    const bool is_free = listed >= kFreePlace;
    const std::uint32_t gpu_row = is_free ? arena.free_row(listed - kFreePlace) : listed;
    __syncwarp();  // Lane 0 overwrites that place.
    const std::uint32_t host_row = swaps.hot_on_host[i];
    auto* const first = reinterpret_cast<std::uint32_t*>(arena.record(gpu_row));
    auto* const second = reinterpret_cast<std::uint32_t*>(arena.record(host_row));
    for (std::uint32_t at = lane(); at < arena.stride; at += kWarpLanes)
      std::swap(first[at], second[at]);
    if (lane() != 0) continue;
    const Usage cold = arena.usage(gpu_row);
    const Usage hot = arena.usage(host_row);
    arena.usage(gpu_row) = hot;
    arena.usage(host_row) = cold;
    if (RowMark* const marks = table.state->marks) std::swap(marks[gpu_row], marks[host_row]);
    table.index.point_to(hot.key, gpu_row);
    if (is_free) {
      arena.free_row(listed - kFreePlace) = host_row;
    } else {
      table.index.point_to(cold.key, host_row);
    }
  }
}

// Returns the heat of the coldest row for which the GPU would have room.
std::uint32_t boundary_heat(std::vector<Usage> sample, const TableState& state) {
  const std::size_t on_gpu = sample.size() * state.gpu_rows / std::max(1U, state.size());
  if (on_gpu >= sample.size()) return 0;
  const auto last = sample.begin() + static_cast<std::ptrdiff_t>(on_gpu);
  std::ranges::nth_element(sample, last, std::greater{}, &Usage::heat);
  return last->heat();
}

}  // namespace

bool TierBalancer::is_due(const TableState& state) const {
  const std::uint64_t misses = state.pulled_keys - state.gpu_hits - misses_seen_;
  return state.gpu_rows != 0 &&
         misses > std::max(state.gpu_rows / kGpuRowsPerMiss, state.rows_used / kRowsPerMiss);
}

void TierBalancer::rebalance(const Queue& queue, const TableRef& table, const TableState& state,
                             const BufferPool& pinned) {
  const Phase phase("hotrow rebalance");
  misses_seen_ = state.pulled_keys - state.gpu_hits;
  const UsageSample sample(queue, table, state.rows_used, pinned);
  queue.synchronize();
  const std::uint32_t boundary = boundary_heat(sample.live_rows(), state);
  // The lists are in host memory, so that a full device can still do this.
  const std::uint32_t capacity = std::min(state.gpu_rows, kMaxSwaps);
  const Buffer lists = pinned.acquire(2 * sizeof(std::uint32_t) * capacity);
  const Swaps swaps{lists.as<std::uint32_t>(), lists.as<std::uint32_t>() + capacity,
                    table.state->move_counts.data(), capacity};
  const bool cools = ++passes_ % kPassesPerHalving == 0;
  // First those above the boundary get their places, and then those on it whatever is left.
  for (const std::uint32_t least_heat : {boundary + 1, boundary}) {
    queue.fill(swaps.counts, 0, sizeof state.move_counts);
    launch(queue, list_misplaced, grid_for(state.rows_used), table, least_heat,
           cools && least_heat == boundary, swaps);
    launch(queue, swap_rows, grid_for(std::uint64_t{ceil_div(capacity, 16U)} * kWarpLanes), table,
           swaps);
  }
  queue.synchronize();
}

}  // namespace hotrow::gpu
