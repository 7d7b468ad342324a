#include "exec/grid.h"

#include <algorithm>

#include "base/config.h"

namespace gpusim {
namespace {

constexpr u32 kResidentThreads = 4096, kResidentBlocks = 8;  // at least, while nobody spins
constexpr u32 kLongestTimeSlice = 64;
constexpr u64 kInstructionsPerAdvance = 50000;

}  // namespace

u32 occupancy(const KernelResources& kernel, u32 threads, u64 dynamic_shared_bytes) {
  if (threads == 0 || threads > kMaxThreadsPerBlock) return 0;
  const u32 warps = (threads + 31) / 32;
  const u32 registers_per_warp = 32 * align_up(kernel.registers != 0 ? kernel.registers : 32, 8);
  const u32 warps_by_registers =
      kRegistersPerSm / 4 / registers_per_warp * 4;  // an SM has four partitions
  const u32 by_shared =
      kSharedPerSm / align_up(kSharedReserved + kernel.shared_bytes + dynamic_shared_bytes, 128);
  return std::min(
      {kMaxBlocksPerSm, kMaxThreadsPerSm / 32 / warps, warps_by_registers / warps, by_shared});
}

Grid::Grid(const Launch& launch, u64 seed)
    : launch(launch),
      program(*launch.program),
      random(seed),
      capacity_(static_cast<u64>(config().sms) *
                occupancy(program.resources(), launch.threads(), launch.dynamic_shared_bytes)) {
  admit_blocks(launch.cooperative ? launch.blocks()
                                  : std::max(kResidentBlocks, kResidentThreads / launch.threads()));
}

void Grid::admit_blocks(u64 resident) {
  while (blocks_.size() < std::min(resident, capacity_) && next_block_ < launch.blocks())
    blocks_.emplace_back(*this).start(next_block_++);
}

void Grid::wake(Warp& warp) {
  if (!warp.queued) runnable_.push_back(&warp);
  warp.queued = true;
}

Grid::State Grid::advance() {
  const u64 progress_before = progress;
  const u64 polls_before = polls;
  const u64 yields_before = yields;
  const u64 stop = counters.instructions + kInstructionsPerAdvance;
  while (!runnable_.empty() && counters.instructions < stop) run_one_warp();
  if (runnable_.empty()) return State::kFinished;
  if (progress != progress_before) {
    idle_slices_ = 0;
    return State::kRunning;
  }
  // The resident blocks may be waiting for blocks that a real device would have started already.
  if ((polls != polls_before || yields != yields_before) && ++idle_slices_ % 8 == 0)
    admit_blocks(2 * blocks_.size());
  return yields == yields_before ? State::kRunning : State::kSpinning;
}

void Grid::run_one_warp() {
  const u32 position = random.below(runnable_.size());
  Warp& warp = *runnable_[position];
  warp.budget = 1 + static_cast<int>(random.below(kLongestTimeSlice));
  if (config().split_warps && random.one_in(2)) warp.hold_back(warp.active & random.next());
  try {
    warp.run();
  } catch (const Fault& fault) {
    throw KernelError{fault.code, fault.what + "\n  kernel " + program.name + "\n  " +
                                      describe_thread(warp, fault.lane) + ": " +
                                      program.describe(warp.pc[-1])};
  }
  if (warp.ready() != 0) return;

  warp.queued = false;
  runnable_[position] = runnable_.back();
  runnable_.pop_back();
  Block& block = warp.block;
  if (block.live_warps == 0) {
    if (next_block_ < launch.blocks()) block.start(next_block_++);
  } else if (std::ranges::none_of(block.warps, &Warp::queued)) {
    throw KernelError{cudaErrorLaunchFailure,
                      "deadlock: threads wait for others that never arrive\n  kernel " +
                          program.name + describe_warps(&block)};
  }
}

std::string Grid::describe_thread(const Warp& warp, u32 lane) const {
  const u32 t = warp.thread(lane);
  const dim3 extent = launch.block;
  const uint3 id = warp.block.id;
  return format("block (%u,%u,%u) thread (%u,%u,%u)", id.x, id.y, id.z, t % extent.x,
                t / extent.x % extent.y, t / extent.x / extent.y);
}

std::string Grid::describe_warps(const Block* only) const {
  constexpr size_t kMostPlaces = 8;
  std::string text;
  std::vector<const Instruction*> places;
  const auto describe_if_new = [&](const Warp& warp, u32 lane) {
    const bool waits = (warp.blocked >> lane & 1) != 0;
    const Instruction* at = waits ? &warp.blocked_at(lane) : warp.pc;
    if (places.size() == kMostPlaces || std::ranges::count(places, at) != 0) return;
    places.push_back(at);
    text += "\n  " + describe_thread(warp, lane) + (waits ? " waits" : " runs");
    if ((warp.at_sync >> lane & 1) != 0)
      text += format(" with mask %#010x", static_cast<Mask>(warp.reg(at->address)[lane]));
    text += ": " + program.describe(*at);
  };
  for (const Block& block : blocks_) {
    if (only != nullptr && &block != only) continue;
    for (const Warp& warp : block.warps)
      for (u32 lane : LanesOf(warp.blocked | warp.active)) describe_if_new(warp, lane);
  }
  return text;
}

}  // namespace gpusim
