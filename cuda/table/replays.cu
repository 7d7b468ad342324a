#include "cuda/runtime/allocator.h"
#include "cuda/table/replays.cuh"

namespace hotrow::gpu {
namespace {

// One warp takes the tables 32 at a time, since each one's ids follow those of the one before.
__global__ void locate_tables(BatchRef batch, TableRef* tables, std::uint32_t count, bool inserts,
                              Replays::Directory* directory) {
  if (threadIdx.x >= kWarpLanes) return;
  std::uint64_t ids = 0;
  std::uint32_t full_table = kNoRow;
  for (std::uint32_t i = lane(); i - lane() < count; i += kWarpLanes) {
    const Placement now = i < count ? directory->placements[tables[i].number] : Placement{};
    std::uint64_t end = now.arena_rows;
    for (std::uint32_t apart = 1; apart < kWarpLanes; apart *= 2) {
      const std::uint64_t before = __shfl_up_sync(kAllLanes, end, apart);
      if (lane() >= apart) end += before;
    }
    end += ids;
    ids = __shfl_sync(kAllLanes, end, kWarpLanes - 1);
    if (i >= count) continue;
    tables[i].index = now.index;
    tables[i].arena = now.arena;
    tables[i].state = now.state;
    tables[i].first_id = static_cast<std::uint32_t>(end - now.arena_rows);
    const bool fits = !inserts || now.state->size() + batch.segments[i].size() <= now.capacity;
    if (!fits || end > kMaxRows) full_table = std::min(full_table, tables[i].number);
  }
  for (int apart = kWarpLanes / 2; apart != 0; apart /= 2) {
    full_table = std::min(full_table, __shfl_xor_sync(kAllLanes, full_table, apart));
  }
  Replays::Refusals& refusals = directory->refusals;
  if (lane() != 0 || (full_table == kNoRow && refusals.calls == 0)) return;
  if (refusals.calls++ == 0) refusals.table = full_table;
  batch.flags->refusal = BatchFlags::kNoRoom;
}

}  // namespace

Replays::Replays(const Queue& queue)
    : queue_(queue),
      directory_(queue.allocator->allocate(MemoryKind::kWorking, sizeof(Directory))) {
  const DeviceGuard guard(queue_.ordinal);
  queue_.fill(directory_.data(), 0, directory_.size());
}

void Replays::begin_call(const DeviceBatch& batch, TableRef* tables, bool inserts) {
  are_possible_ = true;
  launch(queue_, locate_tables, grid_for(1), batch.ref(), tables,
         static_cast<std::uint32_t>(batch.segments().size()), inserts, directory_.as<Directory>());
}

void Replays::make_room(std::size_t tables) {
  if (tables * sizeof(Placement) <= placements_.size()) return;
  Buffer larger = queue_.allocator->allocate(MemoryKind::kWorking, 2 * tables * sizeof(Placement));
  const auto* const address = larger.as<Placement>();
  queue_.copy(larger.data(), placements_.data(), placements_.size());
  queue_.copy(static_cast<void*>(&directory_.as<Directory>()->placements),
              static_cast<const void*>(&address), sizeof(const void*));
  queue_.synchronize();
  placements_ = std::move(larger);
}

void Replays::publish(const std::vector<Placement>& placements) {
  queue_.copy(placements_.data(), placements.data(), placements.size() * sizeof(Placement));
  queue_.synchronize();
}

std::optional<Replays::Refusals> Replays::take_refusals() {
  Refusals* const on_device = &directory_.as<Directory>()->refusals;
  Refusals refusals;
  queue_.copy(&refusals, on_device, sizeof refusals);
  queue_.fill(on_device, 0, sizeof refusals);
  queue_.synchronize();
  return refusals.calls == 0 ? std::nullopt : std::optional(refusals);
}

}  // namespace hotrow::gpu
