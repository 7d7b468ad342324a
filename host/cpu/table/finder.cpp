#include "host/cpu/table/finder.h"

#include <array>

#include "host/cpu/runtime/simd.h"
#include "host/cpu/runtime/thread_scratch.h"

namespace hotrow::cpu {
namespace {

// Returns the key's word, or 0. It is quicker than Bucket::find, since no slot is pending here.
std::int32_t word_in(const Bucket& bucket, Key key) {
  std::int64_t word = bucket.keys.back() == key ? bucket.words.back() : 0;
#pragma omp simd reduction(| : word) simdlen(4)
  for (int slot = 0; slot < Bucket::kSlots - 1; ++slot) {
    word |= bucket.words[slot] & -static_cast<std::int64_t>(bucket.keys[slot] == key);
  }
  return static_cast<std::int32_t>(word);
}

void prefetch_overflow(const Bucket* home) { prefetch(home + (home->overflow == 0 ? 0 : 1)); }

// Finds the keys at the `unsettled` positions, which their home buckets do not hold.
template <class Table>
void find_overflowed(const Table& table, std::span<const Key> keys, const std::uint64_t* hashes,
                     std::span<const std::uint32_t> unsettled, std::span<float*> records,
                     std::span<RowPlace> places) {
  for (std::size_t i = 0; i < unsettled.size() + kPrefetchDistance; ++i) {
    if (i < unsettled.size()) prefetch_overflow(table.home(hashes[unsettled[i]]));
    if (i < kPrefetchDistance) continue;
    const std::uint32_t at = unsettled[i - kPrefetchDistance];
    const Partition::View& view = table.view(hashes[at]);
    const std::uint32_t row =
        view.index.find(keys[at], scale_hash(hashes[at], view.index.bucket_count));
    records[at] = row == kNoRow ? nullptr : view.arena.record(row);
    if (!places.empty()) places[at].row = row;
  }
}

}  // namespace

Finder::Finder(std::span<const Partition> partitions) {
  views_.reserve(partitions.size());
  for (const Partition& partition : partitions) views_.push_back(partition.view());
}

void Finder::find(std::span<const Key> keys, std::span<float*> records, std::size_t floats,
                  std::span<RowPlace> places) const {
  thread_local ThreadVector<std::uint64_t> hashed;
  thread_local ThreadVector<std::uint32_t> unsettled;
  hashed.resize(std::max(hashed.size(), keys.size() + kPrefetchDistance));
  unsettled.resize(std::max(unsettled.size(), keys.size()));
  vectorised([=, table = ref(), hashes = hashed.data(), later = unsettled.data()] {
    for (std::size_t i = 0; i < keys.size(); ++i) hashes[i] = hash_key(keys[i], table.salt);
    // Only home buckets are probed at first. Following an overflow at once would mispredict a
    // branch and then miss the cache, so those keys wait until their next bucket has been fetched.
    std::size_t count = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      prefetch(table.home(hashes[i + kPrefetchDistance]));
      const Bucket* const home = table.home(hashes[i]);
      const std::int32_t word = word_in(*home, keys[i]);
      records[i] = table.view(hashes[i]).arena.record(word == 0 ? 0 : Bucket::row_of(word));
      prefetch(records[i], floats);
      if (!places.empty())
        places[i] = {static_cast<std::uint32_t>(hashes[i] & table.mask), Bucket::row_of(word)};
      later[count] = static_cast<std::uint32_t>(i);
      count += word == 0 ? 1 : 0;
    }
    find_overflowed(table, keys, hashes, {later, count}, records, places);
  });
}

}  // namespace hotrow::cpu
