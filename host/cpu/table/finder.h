// A Finder looks keys up in one partition of a table, or in all. It is valid until one changes.

#pragma once

#include <span>
#include <vector>

#include "host/cpu/table/partition.h"

namespace hotrow::cpu {

class Finder {
 public:
  // At most this many low bits of a key's hash choose its partition. High bits choose its bucket.
  static constexpr int kBits = 8;

  struct Ref {
    const Partition::View* views = nullptr;
    std::uint64_t mask = 0;
    std::uint64_t salt = ~kGoldenRatio;

    const Partition::View& view(std::uint64_t hash) const { return views[hash & mask]; }
    const Bucket* home(std::uint64_t hash) const {
      const IndexRef& index = view(hash).index;
      return index.buckets + scale_hash(hash, index.bucket_count);
    }
  };

  // The number of partitions must be a power of two.
  explicit Finder(std::span<const Partition> partitions);

  Ref ref() const { return {views_.data(), views_.size() - 1, views_.front().index.salt}; }
  std::size_t partition_of(Key key) const { return hash_key(key, ref().salt) & ref().mask; }

  // Sets records[i] to the record of keys[i], or to null. It prefetches the first `floats` of each.
  // Unless `places` is empty, it sets those too.
  void find(std::span<const Key> keys, std::span<float*> records, std::size_t floats,
            std::span<RowPlace> places = {}) const;

 private:
  std::vector<Partition::View> views_;
};

}  // namespace hotrow::cpu
