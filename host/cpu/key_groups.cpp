#include "host/cpu/key_groups.h"

#include <bit>
#include <numeric>

#include "host/core/hash.h"

namespace hotrow::cpu {

void KeyGroups::assign(std::span<const Key> keys) {
  constexpr std::uint32_t kEmpty = 0xffffffff;
  // A quarter full at most, so that the branch on a collision is rarely taken.
  slots_.assign(std::bit_ceil(4 * keys.size()), kEmpty);
  const std::size_t mask = slots_.size() - 1;
  distinct_.resize(keys.size());
  group_of_.resize(keys.size());
  std::uint32_t groups = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::size_t slot = hash_key(keys[i], ~kGoldenRatio) & mask;
    while (slots_[slot] != kEmpty && distinct_[slots_[slot]] != keys[i]) slot = (slot + 1) & mask;
    if (slots_[slot] == kEmpty) {
      distinct_[groups] = keys[i];
      slots_[slot] = groups++;
    }
    group_of_[i] = slots_[slot];
  }
  distinct_.resize(groups);
}

void KeyGroups::list_members(std::span<const std::uint32_t> positions) {
  starts_.assign(distinct_.size() + 1, 0);
  for (const std::uint32_t group : group_of_) ++starts_[group];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  // Filling each group from its end, backwards, turns the ends into the starts.
  members_.resize(group_of_.size());
  for (std::size_t i = group_of_.size(); i-- > 0;) members_[--starts_[group_of_[i]]] = positions[i];
}

}  // namespace hotrow::cpu
