#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hotrow/types.h"

namespace hotrow::cpu {

// Groups equal keys of a list. Reusing one object reuses its memory.
class KeyGroups {
 public:
  // Groups are numbered by first appearance.
  void assign(std::span<const Key> keys);
  // Fills members(), given the batch position of each key in the list.
  void list_members(std::span<const std::uint32_t> positions);

  std::span<const Key> distinct() const { return distinct_; }
  std::uint32_t group_of(std::size_t index) const { return group_of_[index]; }

  // All positions, group after group, each group in list order.
  std::span<const std::uint32_t> members() const { return members_; }
  // Where a group starts in members(). One past the last group gives the end.
  std::uint32_t start(std::size_t group) const { return starts_[group]; }

 private:
  std::vector<std::uint32_t> slots_;  // a hash set of group numbers
  std::vector<Key> distinct_;
  std::vector<std::uint32_t> group_of_;
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint32_t> members_;
};

}  // namespace hotrow::cpu
