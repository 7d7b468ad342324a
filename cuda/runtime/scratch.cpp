#include "cuda/runtime/scratch.h"

#include <algorithm>

#include "cuda/runtime/allocator.h"
#include "host/backend/memory_budget.h"

namespace hotrow::gpu {

void Scratch::grow(const Queue& queue, std::size_t bytes) {
  if (std::exchange(in_graph_, false) || queue.is_capturing()) {
    outgrown_.push_back(buffer_);
  } else {
    queue.synchronize();  // The old buffer is then free before the new one is taken.
  }
  buffer_ = {};
  // Growing waits for the device, and small calls vary by far more than a quarter.
  constexpr std::size_t kLeastSpareBytes = 4096;
  const std::size_t spare = std::max(bytes / 4, kLeastSpareBytes);
  buffer_ = with_slack([&](double slack) {
    return queue.allocator->allocate(MemoryKind::kWorking, bytes + share_of(spare, slack));
  });
}

}  // namespace hotrow::gpu
