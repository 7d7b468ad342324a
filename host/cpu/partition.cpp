#include "host/cpu/partition.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/cpu/simd.h"

namespace hotrow::cpu {
namespace {

// Calls use(i, home bucket of keys[i]) in order, some keys after prefetching that bucket.
template <class Use>
void for_each_home(const IndexRef index, std::span<const Key> keys, Use&& use) {
  std::array<std::uint32_t, kPrefetchDistance> homes{};
  for (std::size_t ahead = 0; ahead < keys.size() + homes.size(); ++ahead) {
    std::uint32_t& home = homes[ahead % homes.size()];
    if (ahead >= homes.size()) use(ahead - homes.size(), home);
    if (ahead < keys.size()) {
      home = index.home(keys[ahead]);
      prefetch(index.buckets + home);
    }
  }
}

// The index must have an empty slot.
void place(const IndexRef& index, Key key, std::uint32_t home, std::int32_t word) {
  for (std::uint32_t at = home;; at = index.next(at)) {
    Bucket& bucket = index.buckets[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.words[slot] != 0) continue;
      bucket.keys[slot] = key;
      bucket.words[slot] = word;
      return;
    }
    ++bucket.overflow;
  }
}

}  // namespace

void Partition::find(std::span<const Key> keys, std::span<std::uint32_t> rows) const {
  if (size_ == 0) {
    std::ranges::fill(rows, kNoRow);
    return;
  }
  thread_local std::vector<std::uint32_t> unsettled;
  unsettled.resize(keys.size());
  vectorised([&, later = unsettled.data()] {
    // Home buckets first. Following an overflow at once would mispredict a branch and then miss the
    // cache, so those keys wait until their next bucket has been fetched.
    const IndexRef index = index_;
    std::size_t count = 0;
    for_each_home(index, keys, [&](std::size_t i, std::uint32_t home) {
      const Bucket& bucket = index.buckets[home];
      rows[i] = bucket.find(keys[i]);
      later[count] = static_cast<std::uint32_t>(i);
      count += static_cast<std::size_t>(rows[i] == kNoRow) &
               static_cast<std::size_t>(bucket.overflow != 0);
    });
    for (std::size_t i = 0; i < count + kPrefetchDistance; ++i) {
      if (i < count) prefetch(index.buckets + index.next(index.home(keys[later[i]])));
      if (i < kPrefetchDistance) continue;
      const std::uint32_t at = later[i - kPrefetchDistance];
      rows[at] = index.find(keys[at], index.home(keys[at]));
    }
  });
}

Partition::Growth Partition::allocate_for(std::size_t extra_keys, double slack) const {
  const std::size_t rows = size_ + extra_keys;
  if (rows > kMaxRows) throw OutOfMemory("a partition holds fewer than 2^31 rows");
  Growth growth;
  if (rows > keys_that_fit(index_.bucket_count)) {
    growth.buckets = Pages(grown_bucket_count(index_, rows, slack) * sizeof(Bucket), *budget_);
  }
  const std::size_t bytes = rows * format_.stride * sizeof(float);
  const std::size_t held = arena_.size();
  if (bytes > held)
    growth.arena = Pages(std::max(bytes, held + share_of(held / 4, slack)), *budget_, held);
  return growth;
}

void Partition::grow(Growth growth) {
  if (growth.arena.size() != 0) arena_.move_into(std::move(growth.arena));
  if (growth.buckets.size() != 0) rebuild_index(std::move(growth.buckets));
}

void Partition::rebuild_index(Pages pages) {
  const IndexRef grown{pages.as<Bucket>(),
                       static_cast<std::uint32_t>(pages.size() / sizeof(Bucket)), index_.salt};
  // Buckets are in hash order in both indexes, so this walks through each once.
  for (const Bucket& bucket : std::span(index_.buckets, index_.bucket_count)) {
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      const Key key = bucket.keys[slot];
      if (bucket.words[slot] != 0) place(grown, key, grown.home(key), bucket.words[slot]);
    }
  }
  buckets_ = std::move(pages);
  index_ = grown;
}

std::uint32_t Partition::take_row() {
  ++size_;
  if (first_free_ == kNoRow) return rows_used_++;
  const std::uint32_t row = first_free_;
  std::memcpy(&first_free_, record(row), sizeof first_free_);
  return row;
}

void Partition::insert(std::span<const Key> keys, std::span<std::uint32_t> rows) {
  vectorised([&] {
    const RecordFormat format = format_;
    for_each_home(index_, keys, [&](std::size_t i, std::uint32_t home) {
      rows[i] = take_row();
      place(index_, keys[i], home, Bucket::word_of(rows[i]));
      float* values = record(rows[i]);
      const Key key = keys[i];
      for (std::uint32_t at = 0; at < format.dim; ++at) values[at] = format.initial_value(key, at);
      std::fill(values + format.dim, values + format.floats, format.initial_state);
    });
  });
}

void Partition::erase(Key key) {
  if (size_ == 0) return;
  const std::uint32_t home = index_.home(key);
  const std::uint32_t row = index_.find(key, home);
  if (row == kNoRow) return;
  for (std::uint32_t at = home;; at = index_.next(at)) {
    Bucket& bucket = index_.buckets[at];
    auto* const word = std::ranges::find(bucket.words, Bucket::word_of(row));
    if (word != bucket.words.end()) {
      *word = 0;
      break;
    }
    --bucket.overflow;
  }
  std::memcpy(record(row), &first_free_, sizeof first_free_);
  first_free_ = row;
  --size_;
}

void Partition::scan(HashRange range, Records& records) const {
  if (size_ == 0) return;
  const std::uint32_t last = scale_hash(range.last, index_.bucket_count);
  for (std::uint32_t at = scale_hash(range.first, index_.bucket_count); at <= last; ++at) {
    index_.collect(at, range, [&](Key key, std::uint32_t row) {
      records.keys.push_back(key);
      records.values.insert(records.values.end(), record(row), record(row) + format_.floats);
    });
  }
}

}  // namespace hotrow::cpu
