// A Partition holds some of one table's keys, in an index and an arena of records of its own.

#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "host/backend/table_store.h"
#include "host/cpu/table/arena.h"
#include "host/cpu/table/change_marks.h"
#include "host/rows/bucket.h"

namespace hotrow::cpu {

// Says where a key's record is, among the partitions that it was looked for in.
struct RowPlace {
  std::uint32_t partition = 0;
  std::uint32_t row = kNoRow;
};

// One thread owns it at a time, so it has no locks or atomics.
class Partition {
 public:
  Partition(const RecordFormat& format, std::uint64_t salt, PagePool& pool)
      : format_(format), pool_(&pool), index_{.salt = salt}, arena_(format.stride) {}

  std::uint32_t size() const { return size_; }

  std::size_t bytes() const {
    return buckets_.size() + next_.buckets.size() + arena_.bytes() + usage_.bytes();
  }
  std::size_t capacity() const;
  // A key's record stays at the same address for as long as this count stays the same.
  std::uint64_t erasures() const { return erasures_; }

  const RecordFormat& format() const { return format_; }
  // The new format must lay records out as the old one did.
  void set_format(const RecordFormat& format) { format_ = format; }

  // A View is valid until the next grow() or shrink().
  struct View {
    IndexRef index;
    Arena::Ref arena;
  };
  View view() const;

  // Memory for more keys is allocated before it is used, so a refused call can give all of it back.
  struct Growth {
    PagePool::Block buckets;
    Arena::Growth arena;
    Arena::Growth usage;
    PagePool::Block next_buckets;
    // The keys that are about to be inserted.
    std::size_t arrivals = 0;
  };
  // Returns false if that many more keys could be inserted with no call of grow().
  bool must_prepare_for(std::size_t extra_keys) const {
    return size_ + extra_keys > capacity() || is_due_for_next_index(size_ + extra_keys);
  }
  // Throws OutOfMemory. `slack` is as in with_slack.
  Growth allocate_for_total(std::size_t keys, std::size_t records, double slack) const;
  Growth allocate_for(std::size_t extra_keys, double slack) const;
  void grow(Growth growth);
  // The index is not enlarged ahead of time while it has no more keys than this.
  void note_reserved(std::size_t keys) { reserved_ = std::max(reserved_, keys); }

  // These are as in TableStore, for this partition's keys.
  std::size_t bytes_to_hold(std::size_t keys) const;
  void shrink(std::size_t keys);
  std::size_t bytes_beyond(std::size_t keys) const;

  // Sets records[i] to a new record for keys[i], for each i in `chosen`. Those keys must be absent
  // and distinct, and there must be room for them. It also sets the rows of `places`, if any.
  void insert(std::span<const Key> keys, std::span<const std::uint32_t> chosen,
              std::span<float*> records, std::span<RowPlace> places);
  void erase(Key key);

  // Inserts or overwrites the `chosen` records, which must fit. Omitted state starts afresh.
  void load(const Records& records, std::span<const std::uint32_t> chosen);

  // Appends the keys of `range`, and their records.
  void list(HashRange range, std::vector<Key>& keys, std::vector<float*>& records) const;

  // These two are as in TableStore.
  void track_changes(bool is_on);
  bool tracks_changes() const { return marks_.has_value(); }
  // A caller that writes to a record calls it. The partition notes its own changes. Testing whether
  // the row is marked already would mispredict often, and then wait for memory.
  void note_change(std::uint32_t row, Key key) {
    if (marks_) marks_->note_change(row, index_.home(key));
  }
  void prefetch_change(std::uint32_t row, Key key) const {
    if (marks_) marks_->prefetch_change(row, index_.home(key));
  }
  // Lists the chosen rows as list() does, and adds the rest of what it finds to `changes`.
  void take_changes(HashRange range, RowChoice choice, std::vector<Key>& keys,
                    std::vector<float*>& records, RangeChanges& changes);

  // These need a format that keeps usage. usage_of() returns null for a key that is absent.
  Usage* usage_of(Key key) const;
  // This also counts the rows that have been erased and not yet reused.
  std::uint32_t rows_used() const { return rows_used_; }
  Usage& usage(std::uint32_t row) const {
    return *reinterpret_cast<Usage*>(usage_.ref().record(row));
  }
  void remove(const Sweep& sweep);

 private:
  // Rebuilding a large index at once would stall one call for as long as a thousand take. So while
  // its last part fills, each call copies some buckets into the next index. Searches go on using
  // the old one, which stays whole, and a change to a bucket that has been copied is made in both.
  struct NextIndex {
    PagePool::Block buckets;
    IndexRef index;
    std::uint32_t copied = 0;
  };

  IndexLoad load_limit() const { return IndexLoad::of(format_.keeps_usage); }
  float* record(std::uint32_t row) const { return arena_.ref().record(row); }
  bool is_due_for_next_index(std::size_t keys) const;
  void begin_next_index(PagePool::Block buckets);
  // Takes the next index into use once all buckets have been copied.
  void copy_buckets(std::size_t count);
  void rebuild_index(PagePool::Block buckets);
  std::size_t record_bytes_beyond(std::size_t keys) const;
  std::size_t shrunk_index_bytes(std::size_t keys) const;
  void compact();
  // Returns the row that it gives to an absent key.
  std::uint32_t add_key(Key key, std::uint32_t home);
  // Runs change(marks) if changes are tracked, and ends the tracking if that runs out of memory.
  template <class Change>
  void extend_marks(const Change& change);

  RecordFormat format_;
  PagePool* pool_;
  PagePool::Block buckets_;
  IndexRef index_;
  NextIndex next_;
  std::size_t reserved_ = 0;
  Arena arena_;
  Arena usage_{sizeof(Usage) / sizeof(float)};
  std::uint64_t erasures_ = 0;
  std::uint32_t size_ = 0;
  std::uint32_t rows_used_ = 0;
  // Erased records form a list: each holds the next one's row in its first four bytes.
  std::uint32_t first_free_ = kNoRow;
  std::optional<ChangeMarks> marks_;
};

}  // namespace hotrow::cpu
