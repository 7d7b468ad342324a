#include "host/cpu/key_groups.h"

#include <algorithm>
#include <bit>

#include "host/core/hash.h"
#include "host/cpu/simd.h"

namespace hotrow::cpu {

void KeyList::assign(std::span<const Feature> features) {
  keys_.clear();
  for (const Feature& feature : features) {
    keys_.insert(keys_.end(), feature.keys, feature.keys + feature.key_count);
  }
}

bool KeyList::equals(std::span<const Feature> features) const {
  const std::uint32_t first = features.front().begin;
  return features.back().end() - first == keys_.size() &&
         std::ranges::all_of(features, [&](const Feature& feature) {
           return std::equal(feature.keys, feature.keys + feature.key_count,
                             keys_.begin() + (feature.begin - first));
         });
}

void KeyGroups::assign(std::span<const Key> keys) {
  // A hash set of group numbers, shared by a thread's lists so that it stays in cache. It is an
  // eighth full at most while that fits there, since a collision costs a mispredicted branch.
  thread_local std::vector<std::uint32_t> set;
  constexpr std::size_t kCachedKeys = 16'384;
  set.assign(std::bit_ceil(keys.size() * (keys.size() <= kCachedKeys ? 8 : 2)), ~0U);
  distinct_.resize(keys.size());
  groups_.assign(keys.size(), {});
  group_of_.resize(keys.size());

  vectorised([&, slots = set.data(), mask = static_cast<std::uint32_t>(set.size() - 1),
              distinct = distinct_.data(), groups = groups_.data(), group_of = group_of_.data()] {
    const auto size = static_cast<std::uint32_t>(keys.size());
    for (std::size_t i = 0; i < size; ++i) {
      group_of[i] = static_cast<std::uint32_t>(hash_key(keys[i], ~kGoldenRatio)) & mask;
    }
    // Whether a key is new is as unpredictable as a coin, so nothing branches on it: an empty slot
    // stands for the next group, which is given the key beforehand.
    std::uint32_t count = 0;
    for (std::uint32_t i = 0; i < size; ++i) {
      if (i + kPrefetchDistance < size) prefetch(slots + group_of[i + kPrefetchDistance]);
      const Key key = keys[i];
      distinct[count] = key;
      std::uint32_t slot = group_of[i];
      std::uint32_t group = std::min(slots[slot], count);
      while (distinct[group] != key) {
        slot = (slot + 1) & mask;
        group = std::min(slots[slot], count);
      }
      slots[slot] = group_of[i] = group;
      count += group == count ? 1 : 0;
    }
    for (std::uint32_t i = 0; i < size; ++i) {
      Group& group = groups[group_of[i]];
      ++group.size;
      group.last = i;
    }
    count_ = count;
  });
}

}  // namespace hotrow::cpu
