// A ScratchCharge is the part of a shard's budget that is set aside for the working memory of
// calls. It stays charged between calls, so that tables do not grow into what the next step needs.

#pragma once

#include <cstdint>

#include "host/backend/table_store.h"

namespace hotrow {

// Returns an allowance for all that a call takes besides the tables: grouping, sorting and summing
// a key, its messages in both directions, and on the CPU a plain copy of a 16-bit record.
std::size_t scratch_per_key(const RecordFormat& format);

class ScratchCharge {
 public:
  explicit ScratchCharge(MemoryBudget& budget);

  std::size_t bytes() const { return charge_.bytes(); }
  // Returns how many keys fit in a call that moves no rows.
  std::size_t bare_keys() const;
  // Returns how much more a call that needs that many bytes must charge.
  std::size_t lacking(std::size_t needed) const;

  // Call the first before each pull or write, and the second with what that call has charged, once
  // it has succeeded. After many calls that need far less than is held, the rest is given back.
  void note_call(std::size_t needed);
  void keep(MemoryBudget::Charge more) { charge_.add(std::move(more)); }

  // These give back all but the share that is always kept, or all but what the latest call needs
  // too. They return whether that has freed any of the budget.
  bool shrink() { return shrink_to(0); }
  bool shrink_to_latest_call() { return shrink_to(latest_need_); }

 private:
  bool shrink_to(std::size_t needed);

  MemoryBudget& budget_;
  MemoryBudget::Charge charge_;
  std::size_t latest_need_ = 0;
  std::uint32_t small_calls_ = 0;
};

}  // namespace hotrow
