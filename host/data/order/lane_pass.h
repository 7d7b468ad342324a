// In a pass by split, each worker reads only its own lanes. A global batch has some rows from the
// current window of every lane, and all lanes move on to their next windows together.

#pragma once

#include "host/data/order/pass.h"

namespace hotrow::data {

// Deals what the place has left to `lanes` lanes, which together give `batch_size` rows to each
// step. No lane may be in the middle of a window.
void deal_again(Place& place, const SplitOrder& order, Shuffling shuffling, std::uint32_t lanes,
                std::uint64_t batch_size);

// A worker with no row in a batch would never get through its lane, so it has none.
inline std::uint32_t lanes_for(BatchShare share) {
  return std::min(share.world_size, share.global_size);
}

// Returns the most rows that a worker may have in one batch, in a pass from a place with that many
// lanes or in any later one.
std::uint32_t largest_part(BatchShare share, std::size_t lanes);

// `inputs` must outlive the pass. If the place has lanes for another number of workers, their
// current windows are finished first.
std::unique_ptr<Pass> make_lane_pass(const InputReader& inputs,
                                     std::shared_ptr<const SplitOrder> order, Place place,
                                     PassOptions options);

}  // namespace hotrow::data
