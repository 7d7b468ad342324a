#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "host/base/host_device.h"
#include "hotrow/types.h"

namespace hotrow {

inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// SplitMix64's output function: a bijection in which every input bit reaches every output bit.
HOTROW_HD std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

HOTROW_HD std::uint64_t hash_key(Key key, std::uint64_t salt) {
  return mix(static_cast<std::uint64_t>(key) + salt);
}

// Maps a hash to [0, count) by its top bits, so that each result owns one range of hashes.
HOTROW_HD std::uint32_t scale_hash(std::uint64_t hash, std::uint32_t count) {
  return static_cast<std::uint32_t>(((hash >> 32) * count) >> 32);
}

// The most of `keys` that one of `parts` gets from a hash, short of a one in a billion chance.
inline std::uint64_t fullest_part(std::uint64_t keys, std::uint32_t parts) {
  const std::uint64_t mean = keys / parts;
  return mean + std::min(keys - mean, 16 + static_cast<std::uint64_t>(6 * std::sqrt(mean)));
}

// Assigns keys to shards. Part of the wire protocol.
struct ShardMap {
  std::uint32_t count = 1;
  Sharding sharding = Sharding::kHash;

  bool operator==(const ShardMap&) const = default;

  HOTROW_HD std::uint32_t shard_of(Key key) const {
    if (sharding == Sharding::kHash) return scale_hash(hash_key(key, kGoldenRatio), count);
    const Key remainder = key % Key{count};
    return static_cast<std::uint32_t>(remainder < 0 ? remainder + count : remainder);
  }
};

}  // namespace hotrow
