#include "cuda/runtime/allocator.h"
#include "cuda/table/removal_log.cuh"

namespace hotrow::gpu {
namespace {

// The log holds what this many kernels of one size could add.
constexpr std::size_t kKernelsBetweenWaits = 64;

}  // namespace

RemovalLogRef RemovalLog::with_room_for(std::size_t entries) {
  if (count_.size() == 0) {
    count_ = queue_.allocator->allocate(MemoryKind::kWorking, sizeof(std::uint32_t));
    queue_.fill(count_.data(), 0, count_.size());
  }
  if ((bound_ + entries) * sizeof(Removal) > entries_.size()) {
    drain();
    const std::size_t wanted =
        std::max(entries, std::min<std::size_t>(kKernelsBetweenWaits * entries, kUsualCapacity));
    if (wanted * sizeof(Removal) > entries_.size())
      entries_ = queue_.allocator->allocate(MemoryKind::kPinned, wanted * sizeof(Removal));
  }
  bound_ += entries;
  return {entries_.as<Removal>(), count_.as<std::uint32_t>()};
}

void RemovalLog::drain() {
  if (bound_ == 0) return;
  std::uint32_t count = 0;
  queue_.copy(&count, count_.data(), sizeof count);
  queue_.fill(count_.data(), 0, count_.size());
  queue_.synchronize();
  bound_ = 0;
  std::ranges::for_each(std::span(entries_.as<Removal>(), count), take_);
}

}  // namespace hotrow::gpu
