#include "cuda/runtime/block_heap.h"

#include <algorithm>

#include "host/base/host_device.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// The end of each segment may be too short for any block, so a large heap grows by large segments.
constexpr std::size_t kGrowthShare = 8;
constexpr std::size_t kMaxGrowthBytes = 8 * kPageBytes;

}  // namespace

Buffer BlockHeap::make_segment(std::size_t bytes) const {
  const std::size_t needed = round_up(bytes, kPageBytes);
  const std::size_t usual =
      std::min(kMaxGrowthBytes, total_bytes_ / kGrowthShare / kPageBytes * kPageBytes);
  try {
    return allocate_segment_(std::max(needed, usual));
  } catch (const OutOfMemory&) {
    if (usual <= needed) throw;
    return allocate_segment_(needed);
  }
}

std::byte* BlockHeap::take(std::size_t bytes) {
  if (std::byte* const idle = take_idle(bytes)) return idle;
  // Pinning a large segment is slow, so other threads may use the heap meanwhile.
  const Buffer segment = make_segment(bytes);
  total_bytes_ += segment.size();
  const std::size_t used = round_up(bytes, alignment_);
  const Lock lock(mutex_);
  segments_.emplace(segment.data(), segment);
  add_idle(segment.data() + used, segment.size() - used);
  return segment.data();
}

std::byte* BlockHeap::take_idle(std::size_t bytes) {
  const std::size_t used = round_up(bytes, alignment_);
  const Lock lock(mutex_);
  const auto smallest = idle_by_size_.lower_bound({used, nullptr});
  if (smallest == idle_by_size_.end()) return nullptr;
  const auto [size, block] = *smallest;
  remove_idle(block, size);
  add_idle(block + used, size - used);
  return block;
}

// Two segments may be neighbours in the address space, but no copy or transfer may span both.
void BlockHeap::give_back(std::byte* block, std::size_t bytes) {
  std::byte* begin = block;
  std::byte* end = block + round_up(bytes, alignment_);
  const Lock lock(mutex_);
  if (const auto after = idle_by_address_.find(end);
      after != idle_by_address_.end() && !segments_.contains(end)) {
    end += after->second;
    remove_idle(after->first, after->second);
  }
  if (const auto next = idle_by_address_.lower_bound(begin);
      next != idle_by_address_.begin() && !segments_.contains(begin)) {
    const auto [before, size] = *std::prev(next);
    if (before + size == begin) {
      begin = before;
      remove_idle(before, size);
    }
  }
  add_idle(begin, static_cast<std::size_t>(end - begin));
}

std::size_t BlockHeap::largest_idle() const {
  const Lock lock(mutex_);
  return idle_by_size_.empty() ? 0 : idle_by_size_.rbegin()->first;
}

void BlockHeap::add_idle(std::byte* block, std::size_t bytes) {
  if (bytes == 0) return;
  idle_by_address_.emplace(block, bytes);
  idle_by_size_.emplace(bytes, block);
}

void BlockHeap::remove_idle(std::byte* block, std::size_t bytes) {
  idle_by_address_.erase(block);
  idle_by_size_.erase({bytes, block});
}

}  // namespace hotrow::gpu
