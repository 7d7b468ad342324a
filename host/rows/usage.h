// A row's Usage is all that eviction, expiry, admission and the host tier know of it.

#pragma once

#include <algorithm>
#include <cstdint>

#include "host/rows/hash.h"

namespace hotrow {

inline constexpr std::uint32_t kMaxExpirySteps = 1U << 29;

// A Usage as checkpoints hold it.
struct SavedUsage {
  std::uint32_t stamp;
  std::uint32_t pulls;
};

// It lies apart from the record, so a sweep reads nothing else. Steps are the table's, modulo 2^30.
struct alignas(16) Usage {
  static constexpr std::uint32_t kLive = 1U << 31;
  static constexpr std::uint32_t kMaxPulls = 0xffff;
  static constexpr std::uint32_t kOneHeat = kMaxPulls + 1;
  static constexpr std::uint32_t kMaxHeat = 255;

  Key key = 0;
  // 0 for a row that is free. Otherwise kLive, twice the step of its last use, and 1 if it was
  // pulled in that step.
  std::uint32_t stamp = 0;
  // The low half counts the steps in which it was pulled. The high half is its heat: recent pulls,
  // which only the host tier counts.
  std::uint32_t counts = 0;

  // Returns the usage that a new row has until its first use is noted.
  HOTROW_HD static Usage of_new(Key key) { return {key, kLive, 0}; }
  HOTROW_HD static Usage restored(Key key, SavedUsage saved) {
    const std::uint32_t pulls = std::min(saved.pulls, +kMaxPulls);
    return {key, kLive | saved.stamp, pulls + std::min(pulls, +kMaxHeat) * kOneHeat};
  }
  HOTROW_HD SavedUsage saved() const { return {stamp & ~kLive, pulls()}; }

  HOTROW_HD bool is_live() const { return stamp != 0; }
  HOTROW_HD std::uint32_t pulls() const { return counts & kMaxPulls; }
  HOTROW_HD std::uint32_t heat() const { return counts / kOneHeat; }
  HOTROW_HD std::uint32_t age(std::uint64_t step) const {
    return ((2 * static_cast<std::uint32_t>(step) + 1 - stamp) & ~kLive) / 2;
  }

  // A use that changes the stamp is the first of its kind in the step, so repeats, retries and the
  // number of workers make no difference.
  HOTROW_HD std::uint32_t stamp_after(std::uint64_t step, bool is_pull) const {
    const std::uint32_t now = kLive | 2 * static_cast<std::uint32_t>(step);
    return is_pull || stamp == now + 1 ? now + 1 : now;
  }
  void note(std::uint64_t step, bool is_pull) {
    const std::uint32_t next = stamp_after(step, is_pull);
    if (is_pull && next != stamp && pulls() != kMaxPulls) ++counts;
    stamp = next;
  }
};

// Chooses rows to remove: those that are old enough, and whose rank is at most `last_rank`.
struct Sweep {
  std::uint64_t step = 0;
  std::uint32_t least_age = 0;
  Eviction order = Eviction::kLeastRecent;
  std::uint64_t last_rank = ~std::uint64_t{0};

  HOTROW_HD bool may_take(const Usage& row) const {
    return row.is_live() && row.age(step) >= least_age;
  }
  // Rows of a lower rank go first. The key's hash breaks ties.
  HOTROW_HD std::uint64_t rank(const Usage& row) const {
    constexpr std::uint32_t kOldest = (1U << 24) - 1;
    const std::uint64_t pulls = order == Eviction::kLeastFrequent ? row.pulls() : 0;
    const std::uint64_t youth = kOldest - std::min(row.age(step), +kOldest);
    return pulls << 48 | youth << 24 | hash_key(row.key, 0) >> 40;
  }
  HOTROW_HD bool takes(const Usage& row) const { return may_take(row) && rank(row) <= last_rank; }
};

// A table with no more rows than this is sampled whole.
inline constexpr std::uint32_t kUsageSamples = 8192;

}  // namespace hotrow
