// These helpers launch kernels and share out their work. Grids are two-dimensional: each row of
// blocks takes one feature or table, so one launch serves all and no thread searches for its own.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "cuda/runtime/runtime.h"
#include "host/base/host_device.h"

namespace hotrow::gpu {

inline constexpr std::uint32_t kBlockThreads = 256;
inline constexpr std::uint32_t kWarpLanes = 32;
inline constexpr std::uint32_t kAllLanes = 0xffffffff;

// Returns a grid with a row per item, which has work for threads_for(item) threads. Rows are cut to
// a few times the average need, so one large item among many small ones starts few idle blocks.
template <class Items, class ThreadsFor>
dim3 grid_over(const Items& items, ThreadsFor&& threads_for) {
  std::uint64_t most = 1;
  std::uint64_t total = 0;
  for (const auto& item : items) {
    const auto blocks = ceil_div<std::uint64_t>(threads_for(item), kBlockThreads);
    most = std::max(most, blocks);
    total += blocks;
  }
  constexpr std::uint64_t kBlocksToFillDevice = 1024;
  constexpr std::uint64_t kMaxBlocksPerRow = 1 << 20;  // keeps thread numbers within 32 bits
  const std::uint64_t rows = std::max<std::uint64_t>(1, items.size());
  const std::uint64_t fair = ceil_div(std::max(4 * total, kBlocksToFillDevice), rows);
  return {static_cast<unsigned>(std::min({most, fair, kMaxBlocksPerRow})),
          static_cast<unsigned>(items.size())};
}

inline dim3 grid_for(std::uint64_t threads) {
  return grid_over(std::span(&threads, 1), [](std::uint64_t count) { return count; });
}

template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), dim3 grid,
            const Arguments&... arguments) {
  if (grid.y == 0) return;
  kernel<<<grid, kBlockThreads, 0, queue.stream>>>(arguments...);
  check(cudaGetLastError(), "launch a kernel");
}

__device__ inline std::uint32_t thread_in_row() { return blockIdx.x * kBlockThreads + threadIdx.x; }
__device__ inline std::uint32_t threads_in_row() { return gridDim.x * kBlockThreads; }
__device__ inline std::uint32_t lane() { return threadIdx.x % kWarpLanes; }

// Shares 0 to count - 1 out among the row's threads.
template <class Body>
__device__ void for_each_index(std::uint32_t count, Body&& body) {
  for (std::uint32_t i = thread_in_row(); i < count; i += threads_in_row()) body(i);
}

// Like for_each_index, but whole warps call body(i, in_range), so it may use warp collectives.
template <class Body>
__device__ void for_each_index_by_warp(std::uint32_t count, Body&& body) {
  for (std::uint32_t i = thread_in_row(); i - lane() < count; i += threads_in_row()) {
    body(i, i < count);
  }
}

// Peers are lanes of one warp that act on the same counter, so one atomic can serve them all.
struct Peers {
  std::uint32_t mask;

  // Every lane of the warp must call it.
  __device__ static Peers where(bool holds) { return {__ballot_sync(kAllLanes, holds ? 1 : 0)}; }

  __device__ int leader() const { return __ffs(static_cast<int>(mask)) - 1; }
  __device__ bool leads() const { return static_cast<int>(lane()) == leader(); }
  __device__ std::uint32_t size() const { return __popc(mask); }
  __device__ std::uint32_t rank() const { return __popc(mask & ((1U << lane()) - 1)); }

  template <class T>
  __device__ T from_leader(T value) const {
    return __shfl_sync(mask, value, leader());
  }

  // Gives each peer a distinct number from the counter. Every peer must call it.
  __device__ std::uint32_t take(std::uint32_t* counter) const {
    return from_leader(leads() ? atomicAdd(counter, size()) : 0) + rank();
  }
};

}  // namespace hotrow::gpu
