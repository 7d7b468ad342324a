#include "host/shard/tables/scratch_charge.h"

#include <algorithm>

namespace hotrow {
namespace {

// Tables leave this share of the limit alone, so that a full shard can read without evicting.
constexpr std::size_t kScratchShare = 16;
constexpr std::size_t kScratchPerKey = 192;
// Scratch beyond that share goes back to the tables once this many calls in a row have needed less
// than half of it.
constexpr std::uint32_t kCallsToKeepScratch = 64;

}  // namespace

std::size_t scratch_per_key(const RecordFormat& format) {
  return kScratchPerKey + 3 * sizeof(float) * format.dim +
         (format.is_narrow() ? sizeof(float) * format.floats : 0);
}

ScratchCharge::ScratchCharge(MemoryBudget& budget)
    : budget_(budget), charge_(budget.charge(budget.limit() / kScratchShare)) {}

std::size_t ScratchCharge::bare_keys() const {
  return std::max<std::size_t>(bytes() / kScratchPerKey, 1024);
}

std::size_t ScratchCharge::lacking(std::size_t needed) const {
  return std::max(needed, bytes()) - bytes();
}

void ScratchCharge::note_call(std::size_t needed) {
  latest_need_ = needed;
  small_calls_ = 2 * needed < bytes() ? small_calls_ + 1 : 0;
  if (small_calls_ >= kCallsToKeepScratch) shrink_to(needed);
}

bool ScratchCharge::shrink_to(std::size_t needed) {
  const std::size_t kept = std::max(needed, budget_.limit() / kScratchShare);
  if (bytes() <= kept) return false;
  charge_ = {};
  charge_ = budget_.charge(kept);
  return true;
}

}  // namespace hotrow
