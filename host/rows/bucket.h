// Both back ends use this hash index, which maps a key to the number of its record by linear
// probing over 64-byte buckets.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "host/rows/hash.h"

namespace hotrow {

inline constexpr std::uint32_t kNoRow = 0xffffffff;
inline constexpr std::uint32_t kMaxRows = 0x7fffffff;

// One cache line, or two GPU sectors. A slot's state is in its word, so no key is reserved.
struct alignas(64) Bucket {
  static constexpr int kSlots = 5;

  std::array<Key, kSlots> keys;
  // 0 is empty, and a positive word is a row plus 1. A negative word is a slot that the running
  // GPU kernel has claimed, and whose key is not written yet.
  std::array<std::int32_t, kSlots> words;
  // How many keys passed this bucket on the way to their slot. At 0, a search can stop here.
  std::uint32_t overflow;

  HOTROW_HD static std::int32_t word_of(std::uint32_t row) {
    return static_cast<std::int32_t>(row + 1);
  }
  HOTROW_HD static std::uint32_t row_of(std::int32_t word) {
    return static_cast<std::uint32_t>(word) - 1;
  }

  // Returns the key's row, or kNoRow. It has no branches, since they would be unpredictable.
  HOTROW_HD std::uint32_t find(Key key) const {
    std::int32_t word = 0;
    for (int slot = 0; slot < kSlots; ++slot) {
      word = std::max(word, words[slot] & -static_cast<std::int32_t>(keys[slot] == key));
    }
    return row_of(word);
  }
};
static_assert(sizeof(Bucket) == 64);

// How full an index may get.
struct IndexLoad {
  std::uint64_t keys_in_two_buckets;

  // At 0.7 a hit reads about 1.14 buckets. A key stays where it overflowed to, so where rows come
  // and go for ever, probes are as short only at 0.5.
  static constexpr IndexLoad of(bool churns) { return {churns ? 5U : 7U}; }

  constexpr std::uint64_t keys_that_fit(std::uint64_t buckets) const {
    return buckets * keys_in_two_buckets / 2;
  }
  constexpr std::uint32_t buckets_needed(std::uint64_t keys) const {
    return static_cast<std::uint32_t>(keys * 2 / keys_in_two_buckets + 1);
  }
  // How many buckets an index should grow to for `keys`. With full slack it at least doubles.
  std::uint32_t grown_count(std::uint32_t buckets, std::uint64_t keys, double slack) const {
    const auto wanted = static_cast<std::uint32_t>(buckets * (1 + slack));
    return std::max(buckets_needed(keys), std::min(wanted, buckets_needed(kMaxRows)));
  }

  // How many buckets an index should keep for `keys` once a table has freed `freed_bytes` of its
  // records. It is rebuilt only if that halves it, and those bytes have room for the new copy.
  std::uint32_t shrunk_count(std::uint32_t buckets, std::uint64_t keys,
                             std::size_t freed_bytes) const {
    const std::uint32_t needed = buckets_needed(keys);
    return needed <= buckets / 2 && needed * sizeof(Bucket) <= freed_bytes ? needed : buckets;
  }

  // The rows that a table can surely grow to within `bytes`. It allows for spare records, and for
  // an index that has just doubled or is being rebuilt.
  std::uint64_t rows_within(std::size_t bytes, std::size_t row_bytes) const {
    const double index_bytes = 2.5 * sizeof(Bucket) * 2 / static_cast<double>(keys_in_two_buckets);
    return static_cast<std::uint64_t>(static_cast<double>(bytes) /
                                      (1.125 * static_cast<double>(row_bytes) + index_bytes));
  }
};

// The keys whose index hash is in [first, last]. Unlike a range of buckets, it means the same keys
// after the index has grown.
struct HashRange {
  std::uint64_t first = 0;
  std::uint64_t last = ~std::uint64_t{0};

  HOTROW_HD bool holds(std::uint64_t hash) const { return hash >= first && hash <= last; }
};

// A view of an index with at least one bucket.
struct IndexRef {
  Bucket* buckets = nullptr;
  std::uint32_t bucket_count = 0;
  std::uint64_t salt = 0;

  HOTROW_HD std::uint32_t home(Key key) const {
    return scale_hash(hash_key(key, salt), bucket_count);
  }
  HOTROW_HD std::uint32_t next(std::uint32_t bucket) const {
    return bucket + 1 == bucket_count ? 0 : bucket + 1;
  }

  // Offers `visit` every bucket that can hold a key from bucket `home`, until it returns true.
  template <class Visit>
  HOTROW_HD void probe(std::uint32_t home, Visit&& visit) const {
    std::uint32_t at = home;
    do {
      if (visit(at) || buckets[at].overflow == 0) return;
      at = next(at);
    } while (at != home);
  }

  HOTROW_HD std::uint32_t find(Key key, std::uint32_t home) const {
    std::uint32_t row = kNoRow;
    probe(home, [&](std::uint32_t at) {
      row = buckets[at].find(key);
      return row != kNoRow;
    });
    return row;
  }

  // Gives a key that is present another row. Other threads may do so for other keys meanwhile,
  // since no word changes to or from 0.
  HOTROW_HD void point_to(Key key, std::uint32_t row) const {
    probe(home(key), [&](std::uint32_t at) {
      Bucket& bucket = buckets[at];
      for (int slot = 0; slot < Bucket::kSlots; ++slot) {
        if (bucket.keys[slot] != key || bucket.words[slot] == 0) continue;
        bucket.words[slot] = Bucket::word_of(row);
        return true;
      }
      return false;
    });
  }

  // Calls emit(key, row) for the keys of `range` whose home is `bucket`.
  template <class Emit>
  HOTROW_HD void collect(std::uint32_t bucket, HashRange range, Emit&& emit) const {
    probe(bucket, [&](std::uint32_t at) {
      for (int slot = 0; slot < Bucket::kSlots; ++slot) {
        if (buckets[at].words[slot] <= 0) continue;
        const Key key = buckets[at].keys[slot];
        const std::uint64_t hash = hash_key(key, salt);
        if (range.holds(hash) && scale_hash(hash, bucket_count) == bucket) {
          emit(key, Bucket::row_of(buckets[at].words[slot]));
        }
      }
      return false;
    });
  }
};

}  // namespace hotrow
