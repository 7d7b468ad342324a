// These functions hash keys, and assign them to shards.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "host/base/random_bits.h"
#include "hotrow/types.h"

namespace hotrow {

HOTROW_HD std::uint64_t hash_key(Key key, std::uint64_t salt) {
  return mix(static_cast<std::uint64_t>(key) + salt);
}

// Returns the most keys that hashing gives to one of `parts`, short of a one in a billion chance.
inline std::uint64_t fullest_part(std::uint64_t keys, std::uint32_t parts) {
  const std::uint64_t mean = keys / parts;
  return mean + std::min(keys - mean, 16 + static_cast<std::uint64_t>(6 * std::sqrt(mean)));
}

// A table that one shard holds whole has that shard as its home, and any other table has this.
inline constexpr std::uint32_t kNoHome = 0xffffffff;

// The shard that a key goes to is part of the wire protocol.
struct ShardMap {
  std::uint32_t count = 1;
  Sharding sharding = Sharding::kHash;

  bool operator==(const ShardMap&) const = default;

  HOTROW_HD std::uint32_t shard_of(Key key, std::uint32_t home = kNoHome) const {
    if (home != kNoHome) return home;
    if (sharding == Sharding::kHash) return scale_hash(hash_key(key, kGoldenRatio), count);
    const Key remainder = key % Key{count};
    return static_cast<std::uint32_t>(remainder < 0 ? remainder + count : remainder);
  }
};

}  // namespace hotrow
