#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/cpu/partition.h"
#include "host/cpu/reduce.h"

namespace hotrow::cpu {

// The keys of a batch that fall in one partition, and their rows.
class Share {
 public:
  Partition& partition() const { return *partition_; }

  // Groups the keys and looks them up, except as far as that is known from the last call.
  void find();
  // Distinct keys that have no row.
  std::size_t missing() const { return missing_.size(); }
  // The partition must have room.
  void insert_missing();
  void erase() const;

  // Sets sources[position] to each key's row, or to zeros.
  void list_sources(const float** sources) const;
  // Valid until this thread's next call.
  Groups groups(const Terms& terms) const;

 private:
  friend class Resolution;

  Partition* partition_ = nullptr;
  std::span<const Key> keys_;
  // Empty where the partition is the table's only one.
  std::vector<Key> dealt_keys_;
  std::vector<std::uint32_t> positions_;

  bool grouped_ = false;
  bool all_found_ = false;
  KeyGroups groups_;
  std::vector<std::uint32_t> rows_;  // by group
  std::vector<Key> missing_;
};

// One table's keys in a batch, dealt out to its partitions. A push usually names the keys of the
// pull before it, and then finds all of that work done.
class Resolution {
 public:
  void assign(std::span<Partition> partitions, std::span<const Feature> features,
              std::uint64_t salt);
  // Rows may have been erased.
  void forget() { partitions_ = nullptr; }

  Share& share(std::size_t partition) { return shares_[partition]; }

 private:
  void deal(std::uint64_t salt);

  const Partition* partitions_ = nullptr;
  KeyList keys_;
  std::vector<Share> shares_;
};

}  // namespace hotrow::cpu
