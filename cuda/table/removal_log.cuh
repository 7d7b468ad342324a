// Kernels that remove rows list the saved ones in a RemovalLog, from which the host takes them for
// the next incremental checkpoint. The host waits only when the log may be full.

#pragma once

#include <functional>

#include "cuda/runtime/launch.cuh"
#include "host/base/buffer.h"
#include "hotrow/types.h"

namespace hotrow::gpu {

struct Removal {
  Key key;
  std::uint32_t table;
};

// By default it is a log that nothing may be added to.
struct RemovalLogRef {
  Removal* entries = nullptr;
  std::uint32_t* count = nullptr;

  // Every lane of the warp must call it.
  __device__ void add_if(bool is_wanted, Removal removal) const {
    const Peers adders = Peers::where(is_wanted);
    if (is_wanted) entries[adders.take(count)] = removal;
  }
};

class RemovalLog {
 public:
  // A kernel that could remove more rows than this should be launched in parts.
  static constexpr std::uint32_t kUsualCapacity = 1U << 20;

  // `take` gets each entry as the log is emptied.
  RemovalLog(const Queue& queue, std::function<void(const Removal&)> take)
      : queue_(queue), take_(std::move(take)) {}

  // Returns the log for one kernel, which adds at most that many entries.
  RemovalLogRef with_room_for(std::size_t entries);
  // Waits for the device, unless the log is known to be empty.
  void drain();

 private:
  Queue queue_;
  std::function<void(const Removal&)> take_;
  Buffer entries_;  // pinned
  Buffer count_;
  // The most entries that queued kernels can have added.
  std::size_t bound_ = 0;
};

}  // namespace hotrow::gpu
