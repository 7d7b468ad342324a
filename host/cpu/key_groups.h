#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/core/batch.h"
#include "hotrow/types.h"

namespace hotrow::cpu {

// A copy of one table's keys in a batch, from all of its features.
class KeyList {
 public:
  void assign(std::span<const Feature> features);
  bool equals(std::span<const Feature> features) const;
  std::span<const Key> all() const { return keys_; }

 private:
  std::vector<Key> keys_;
};

// Groups the equal keys of a list, numbering groups by first appearance. Reusing one object reuses
// its memory.
class KeyGroups {
 public:
  struct Group {
    std::uint32_t size = 0;
    // The index in the list of its last member.
    std::uint32_t last = 0;
  };

  void assign(std::span<const Key> keys);

  std::span<const Key> distinct() const { return {distinct_.data(), count_}; }
  std::span<const Group> groups() const { return {groups_.data(), count_}; }
  // For each key of the list.
  std::span<const std::uint32_t> group_of() const { return group_of_; }

 private:
  std::size_t count_ = 0;
  std::vector<Key> distinct_;
  std::vector<Group> groups_;
  std::vector<std::uint32_t> group_of_;
};

}  // namespace hotrow::cpu
