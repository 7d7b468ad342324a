// A TierBalancer keeps a table's hottest rows on the GPU, by now and then swapping them with colder
// ones from the host tier. Kernels reach a row in either, so only speed depends on this.

#pragma once

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"
#include "host/base/buffer_pool.h"

namespace hotrow::gpu {

class TierBalancer {
 public:
  // A pass reads every row's usage, so it comes only after many keys have missed. `state` may lag.
  bool is_due(const TableState& state) const;
  // `state` must be exact. Waits for the device.
  void rebalance(const Queue& queue, const TableRef& table, const TableState& state,
                 const BufferPool& pinned);

 private:
  std::uint64_t misses_seen_ = 0;
  std::uint32_t passes_ = 0;
};

}  // namespace hotrow::gpu
