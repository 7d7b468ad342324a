// KeyGroups groups the equal keys of a list, and numbers the groups by first appearance.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/cpu/table/finder.h"

namespace hotrow::cpu {

// Returns the features' keys end to end. It may be a copy, valid until this thread's next call.
std::span<const Key> keys_of(std::span<const Feature> features);

// Reusing one object reuses its memory.
class KeyGroups {
 public:
  // This also prefetches the keys' buckets in `to_be_searched`. Grouping is all arithmetic and
  // probing all cache misses, so together they take little longer than either.
  void assign(std::span<const Key> keys, const Finder* to_be_searched = nullptr);
  // Returns whether assign() was last given an equal list.
  bool holds(std::span<const Key> keys) const;

  std::span<const Key> distinct() const { return distinct_; }
  // Returns the group of each key of the list.
  std::span<const std::uint32_t> group_of() const { return group_of_; }

 private:
  template <class Slot>
  void assign_with(std::span<const Key> keys, std::size_t slot_count, const Finder* finder);

  std::vector<Key> distinct_;
  std::vector<std::uint32_t> group_of_;
};

}  // namespace hotrow::cpu
