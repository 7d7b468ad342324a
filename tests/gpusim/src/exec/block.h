// A resident thread block: its warps, shared memory and barriers.
#pragma once

#include <array>

#include "exec/warp.h"

namespace gpusim {

enum class BarrierMode : u8 { kSync, kArrive, kPopc, kAnd, kOr };

// A barrier instruction's operands: its result, id, thread count (0 for the whole block) and
// predicate.
enum BarrierOperand : u8 { kBarrierResult, kBarrierId, kBarrierThreads, kBarrierPredicate };

struct Block {
  explicit Block(Grid& grid);
  void start(u64 linear_id);

  void on_arrival(Warp& warp, u32 id);
  void on_exit(Warp& warp);

  Grid& grid;
  uint3 id = {};
  u64 linear_id = 0;
  u32 live_warps = 0;
  std::vector<Warp> warps;
  std::vector<u8> shared;
  std::vector<PendingCopy> bulk_loads;

 private:
  struct Barrier {
    u32 expected_warps = 0;  // 0 for all that are alive
    u32 arrivals = 0;
    u32 waiting = 0;  // a bit per warp
    u32 votes = 0, voters = 0;
  };

  void release_if_complete(u32 id);

  std::array<Barrier, 16> barriers_;
};

}  // namespace gpusim
