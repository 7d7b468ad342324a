#pragma once

#include <cstdint>
#include <span>

#include "host/core/bucket.h"
#include "host/core/memory_budget.h"
#include "host/core/table_store.h"
#include "host/cpu/pages.h"

namespace hotrow::cpu {

// A share of one table's keys, with an index and an arena of records of its own. One thread owns
// it at a time, so it has no locks or atomics.
class Partition {
 public:
  Partition(const RecordFormat& format, std::uint64_t salt, MemoryBudget& budget)
      : format_(format), budget_(&budget), index_{.salt = salt} {}

  std::uint32_t size() const { return size_; }

  // A view of the arena, valid until the next grow().
  struct RecordsRef {
    float* first;
    std::size_t stride;

    float* operator[](std::uint32_t row) const { return first + row * stride; }
  };
  RecordsRef records() const { return {arena_.as<float>(), format_.stride}; }

  // Sets rows[i] to the row of keys[i], or kNoRow.
  void find(std::span<const Key> keys, std::span<std::uint32_t> rows) const;

  // The memory for more keys. Taking it apart from using it lets a call that needs more than there
  // is give all of it back.
  struct Growth {
    Pages buckets;
    Pages arena;
  };
  // Throws OutOfMemory. `slack` is as in with_slack.
  Growth allocate_for(std::size_t extra_keys, double slack) const;
  void grow(Growth growth);

  // Gives a new row to each key, which must be absent, distinct and allowed for.
  void insert(std::span<const Key> keys, std::span<std::uint32_t> rows);
  void erase(Key key);

  // Appends the records of `range`.
  void scan(HashRange range, Records& records) const;

 private:
  float* record(std::uint32_t row) const { return records()[row]; }
  void rebuild_index(Pages pages);
  std::uint32_t take_row();

  RecordFormat format_;
  MemoryBudget* budget_;
  Pages buckets_;
  IndexRef index_;
  Pages arena_;
  std::uint32_t size_ = 0;
  std::uint32_t rows_used_ = 0;
  // Erased records form a list: each holds the next one's row in its first four bytes.
  std::uint32_t first_free_ = kNoRow;
};

}  // namespace hotrow::cpu
