#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/cpu/table/finder.h"

namespace hotrow::cpu {

// One table's keys in a batch, end to end. It may be a copy, valid until this thread's next call.
std::span<const Key> keys_of(std::span<const Feature> features);

// Groups the equal keys of a list, numbering groups by first appearance. Reusing one object reuses
// its memory.
class KeyGroups {
 public:
  // Meanwhile it prefetches the keys' buckets in `to_be_searched`. Grouping is all arithmetic and
  // probing all cache misses, so together they take little longer than either.
  void assign(std::span<const Key> keys, const Finder* to_be_searched = nullptr);
  // Whether it was assigned the same list.
  bool holds(std::span<const Key> keys) const;

  std::span<const Key> distinct() const { return distinct_; }
  // For each key of the list.
  std::span<const std::uint32_t> group_of() const { return group_of_; }

 private:
  template <class Slot>
  void assign_with(std::span<const Key> keys, std::size_t slot_count, const Finder* finder);

  std::vector<Key> distinct_;
  std::vector<std::uint32_t> group_of_;
};

}  // namespace hotrow::cpu
