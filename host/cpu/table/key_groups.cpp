#include "host/cpu/table/key_groups.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "host/cpu/runtime/simd.h"
#include "host/cpu/runtime/thread_scratch.h"

namespace hotrow::cpu {

std::span<const Key> keys_of(std::span<const Feature> features) {
  if (features.size() == 1) return {features.front().keys, features.front().key_count};
  thread_local ThreadVector<Key> joined;
  joined.clear();
  for (const Feature& feature : features) {
    joined.insert(joined.end(), feature.keys, feature.keys + feature.key_count);
  }
  return joined;
}

// The set is a quarter full at most while that fits the cache, since a collision costs a
// mispredicted branch.
void KeyGroups::assign(std::span<const Key> keys, const Finder* to_be_searched) {
  // Up to this many keys, the set and the keys' buckets stay in cache.
  constexpr std::size_t kCachedKeys = 16'384;
  if (keys.size() <= kCachedKeys) {
    assign_with<std::uint16_t>(keys, std::bit_ceil(keys.size() * 4), to_be_searched);
  } else {
    assign_with<std::uint32_t>(keys, std::bit_ceil(keys.size() * 2), nullptr);
  }
}

template <class Slot>
void KeyGroups::assign_with(std::span<const Key> keys, std::size_t slot_count,
                            const Finder* finder) {
  // The hash set holds group numbers. A thread's lists share it, so that it stays in cache.
  thread_local ThreadVector<Slot> set;
  thread_local ThreadVector<Key> seen;
  thread_local ThreadVector<std::uint64_t> hashed;
  set.assign(slot_count, std::numeric_limits<Slot>::max());
  seen.resize(std::max(seen.size(), keys.size()));
  hashed.resize(std::max(hashed.size(), keys.size() + kPrefetchDistance));
  distinct_.clear();
  group_of_.clear();  // If memory runs out below, this object holds the empty list.
  distinct_.reserve(keys.size());
  group_of_.resize(keys.size());

  std::uint32_t found = 0;
  vectorised([&found, keys, finder, slots = set.data(), distinct = seen.data(),
              hashes = hashed.data(), group_of = group_of_.data(), mask = slot_count - 1] {
    const auto size = static_cast<std::uint32_t>(keys.size());
    const Finder::Ref index = finder == nullptr ? Finder::Ref{} : finder->ref();
    for (std::size_t i = 0; i < size; ++i) hashes[i] = hash_key(keys[i], index.salt);
    // The lowest bits are the same for all keys of a partition.
    const auto first_slot = [=](std::uint32_t i) { return hashes[i] >> Finder::kBits & mask; };
    // Whether a key is new is as unpredictable as a coin, so nothing branches on it: an empty slot
    // stands for the next group, which is given the key beforehand.
    std::uint32_t count = 0;
    for (std::uint32_t i = 0; i < size; ++i) {
      if (finder != nullptr) prefetch(index.home(hashes[i]));
      prefetch(slots + first_slot(i + kPrefetchDistance));
      const Key key = keys[i];
      distinct[count] = key;
      std::size_t slot = first_slot(i);
      std::uint32_t group = std::min<std::uint32_t>(slots[slot], count);
      while (distinct[group] != key) {
        slot = (slot + 1) & mask;
        group = std::min<std::uint32_t>(slots[slot], count);
      }
      slots[slot] = static_cast<Slot>(group);
      group_of[i] = group;
      count += group == count ? 1 : 0;
    }
    found = count;
  });
  distinct_.assign(seen.begin(), seen.begin() + found);
}

bool KeyGroups::holds(std::span<const Key> keys) const {
  if (keys.size() != group_of_.size()) return false;
  constexpr std::size_t kBlock = 64;
  for (std::size_t begin = 0; begin < keys.size(); begin += kBlock) {
    Key difference = 0;
    for (std::size_t i = begin; i < std::min(begin + kBlock, keys.size()); ++i) {
      difference |= keys[i] ^ distinct_[group_of_[i]];
    }
    if (difference != 0) return false;
  }
  return true;
}

}  // namespace hotrow::cpu
