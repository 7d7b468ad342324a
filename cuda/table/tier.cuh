#pragma once

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"
#include "host/base/buffer_pool.h"

// The host tier. Kernels reach a row wherever it is, so only speed depends on this.
namespace hotrow::gpu {

// Keeps one table's hottest rows in its first `gpu_rows`, by swapping them with colder ones now and
// then.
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
