#include "exec/block.h"

#include <utility>

#include "exec/grid.h"

namespace gpusim {

Block::Block(Grid& grid)
    : grid(grid), shared(grid.program.dynamic_shared_begin + grid.launch.dynamic_shared_bytes) {
  warps.reserve((grid.launch.threads() + 31) / 32);
  for (u32 i = 0; i * 32 < grid.launch.threads(); ++i) warps.emplace_back(grid, *this, i);
}

void Block::start(u64 n) {
  const dim3 extent = grid.launch.grid;
  linear_id = n;
  id = {static_cast<u32>(n % extent.x), static_cast<u32>(n / extent.x % extent.y),
        static_cast<u32>(n / extent.x / extent.y)};
  live_warps = warps.size();
  poison(shared.data(), shared.size());
  bulk_loads.clear();
  for (Barrier& barrier : barriers_) barrier = {};
  for (Warp& warp : warps) {
    const u32 threads = grid.launch.threads() - warp.thread(0);
    warp.start(threads >= 32 ? kAllLanes : (1U << threads) - 1);
    grid.wake(warp);
  }
}

// A warp arrives at a barrier once all of its live lanes have.
void Block::on_arrival(Warp& warp, u32 id) {
  Barrier& barrier = barriers_[id];
  if (warp.at_barrier[id] != warp.alive) return;
  for (u32 lane : LanesOf(warp.alive)) {
    ++barrier.voters;
    barrier.votes += warp.predicate(warp.blocked_at(lane).op[kBarrierPredicate]) >> lane & 1;
  }
  const u32 lane = first_lane(warp.alive);
  const Instruction& instruction = warp.blocked_at(lane);
  barrier.expected_warps = static_cast<u32>(warp.reg(instruction.op[kBarrierThreads])[lane]) / 32;
  ++barrier.arrivals;
  if (BarrierMode(instruction.mode) == BarrierMode::kArrive)
    warp.blocked &= ~std::exchange(warp.at_barrier[id], 0);
  else
    barrier.waiting |= 1U << warp.index;
  release_if_complete(id);
}

void Block::on_exit(Warp& warp) {
  if (warp.alive == 0) --live_warps;
  for (u32 id = 0; id < std::size(barriers_); ++id) {
    if (warp.at_barrier[id] != 0)
      on_arrival(warp, id);
    else if (barriers_[id].waiting != 0)
      release_if_complete(id);
  }
}

void Block::release_if_complete(u32 id) {
  if (barriers_[id].arrivals <
      ((barriers_[id].expected_warps != 0) ? barriers_[id].expected_warps : live_warps))
    return;
  const Barrier barrier = std::exchange(barriers_[id], {});
  for (u32 index : LanesOf(barrier.waiting)) {
    Warp& warp = warps[index];
    for (u32 lane : LanesOf(warp.at_barrier[id])) {
      const Instruction& instruction = warp.blocked_at(lane);
      const Operand result = instruction.op[kBarrierResult];
      switch (BarrierMode(instruction.mode)) {
        case BarrierMode::kPopc:
          warp.reg(result)[lane] = barrier.votes;
          break;
        case BarrierMode::kAnd:
          warp.set_predicate(result, 1U << lane,
                             -static_cast<Mask>(barrier.votes == barrier.voters));
          break;
        case BarrierMode::kOr:
          warp.set_predicate(result, 1U << lane, -static_cast<Mask>(barrier.votes != 0));
          break;
        default:
          break;
      }
    }
    warp.blocked &= ~std::exchange(warp.at_barrier[id], 0);
    grid.wake(warp);
  }
}

}  // namespace gpusim
