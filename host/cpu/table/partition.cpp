#include "host/cpu/table/partition.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/cpu/table/record_copies.h"

namespace hotrow::cpu {
namespace {

constexpr std::size_t kLoadsAhead = 16;
constexpr std::size_t kSourcesAhead = 8;

// An index of at least this many buckets is copied while this last share of its room fills.
constexpr std::uint32_t kLeastBucketsToCopy = 1 << 14;
constexpr std::size_t kCopyingShare = 12;

// Returns the key's bucket. The index must have an empty slot.
std::uint32_t place(const IndexRef& index, Key key, std::uint32_t home, std::int32_t word) {
  for (std::uint32_t at = home;; at = index.next(at)) {
    Bucket& bucket = index.buckets[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.words[slot] != 0) continue;
      bucket.keys[slot] = key;
      bucket.words[slot] = word;
      return at;
    }
    ++bucket.overflow;
  }
}

// Returns the bucket that the key was in. The index must have it, with that row.
std::uint32_t take_out(const IndexRef& index, std::uint32_t home, std::uint32_t row) {
  for (std::uint32_t at = home;; at = index.next(at)) {
    Bucket& bucket = index.buckets[at];
    auto* const word = std::ranges::find(bucket.words, Bucket::word_of(row));
    if (word != bucket.words.end()) {
      *word = 0;
      return at;
    }
    --bucket.overflow;
  }
}

}  // namespace

template <class Change>
void Partition::extend_marks(const Change& change) {
  try {
    if (marks_) change(*marks_);
  } catch (const std::bad_alloc&) {
    marks_.reset();
  }
}

Partition::View Partition::view() const {
  static Bucket no_keys{};  // never written
  return {index_.bucket_count == 0 ? IndexRef{&no_keys, 1, index_.salt} : index_, arena_.ref()};
}

std::size_t Partition::capacity() const {
  return std::min<std::size_t>({load_limit().keys_that_fit(index_.bucket_count), arena_.capacity(),
                                format_.keeps_usage ? usage_.capacity() : kMaxRows});
}

Partition::Growth Partition::allocate_for_total(std::size_t keys, std::size_t records,
                                                double slack) const {
  if (keys > kMaxRows) throw OutOfMemory("a partition holds fewer than 2^31 rows");
  Growth growth;
  if (keys > load_limit().keys_that_fit(index_.bucket_count)) {
    growth.buckets = pool_->allocate(load_limit().grown_count(index_.bucket_count, keys, slack) *
                                     sizeof(Bucket));
  }
  growth.arena = arena_.allocate_for(records, *pool_);
  if (format_.keeps_usage) growth.usage = usage_.allocate_for(records, *pool_);
  return growth;
}

// Under a memory limit, no memory is taken before it is needed.
bool Partition::is_due_for_next_index(std::size_t keys) const {
  const std::size_t room = load_limit().keys_that_fit(index_.bucket_count);
  return index_.bucket_count >= kLeastBucketsToCopy && pool_->budget().limit() == 0 &&
         keys > std::max(reserved_, room - room / kCopyingShare) && keys <= room;
}

Partition::Growth Partition::allocate_for(std::size_t extra_keys, double slack) const {
  const std::size_t keys = size_ + extra_keys;
  Growth growth = allocate_for_total(keys, keys, slack);
  growth.arrivals = extra_keys;
  if (is_due_for_next_index(keys) && next_.buckets.size() == 0 && slack == 1)
    growth.next_buckets = pool_->allocate(
        load_limit().grown_count(index_.bucket_count, keys, slack) * sizeof(Bucket));
  return growth;
}

void Partition::grow(Growth growth) {
  arena_.grow(std::move(growth.arena));
  usage_.grow(std::move(growth.usage));
  extend_marks([&](ChangeMarks& marks) { marks.hold_rows(arena_.capacity()); });
  if (growth.buckets.size() != 0) return rebuild_index(std::move(growth.buckets));
  if (growth.next_buckets.size() != 0) begin_next_index(std::move(growth.next_buckets));
  if (next_.buckets.size() == 0 || growth.arrivals == 0) return;
  // The copy must be done before one more call like this one could find the index full.
  const std::size_t room = load_limit().keys_that_fit(index_.bucket_count) - size_;
  const std::size_t calls = std::max<std::size_t>(room / growth.arrivals, 3) - 2;
  copy_buckets(ceil_div<std::size_t>(index_.bucket_count - next_.copied, calls));
}

std::size_t Partition::bytes_to_hold(std::size_t keys) const {
  keys = std::min<std::size_t>(keys, kMaxRows);
  const bool outgrows_index = keys > load_limit().keys_that_fit(index_.bucket_count);
  const std::size_t buckets = outgrows_index ? load_limit().buckets_needed(keys) : 0;
  return PagePool::block_size(buckets * sizeof(Bucket)) + arena_.bytes_to_hold(keys) +
         (format_.keeps_usage ? usage_.bytes_to_hold(keys) : 0);
}

std::size_t Partition::record_bytes_beyond(std::size_t keys) const {
  return arena_.bytes_beyond(keys) + usage_.bytes_beyond(keys);
}

std::size_t Partition::shrunk_index_bytes(std::size_t keys) const {
  return PagePool::block_size(
      load_limit().shrunk_count(index_.bucket_count, keys, record_bytes_beyond(keys)) *
      sizeof(Bucket));
}

std::size_t Partition::bytes_beyond(std::size_t keys) const {
  return record_bytes_beyond(keys) + buckets_.size() - shrunk_index_bytes(keys);
}

void Partition::shrink(std::size_t keys) {
  next_ = {};
  reserved_ = 0;
  keys = std::max<std::size_t>(keys, size_);
  const std::size_t index_bytes = shrunk_index_bytes(keys);
  if (rows_used_ > keys) compact();
  arena_.shrink(keys);
  usage_.shrink(keys);
  if (index_bytes == buckets_.size()) return;
  try {
    rebuild_index(pool_->allocate(index_bytes));
  } catch (const OutOfMemory&) {  // NOLINT(*-empty-catch): the larger index still serves
  }
}

// Moves the last records into the places of erased ones, until there are none between them.
void Partition::compact() {
  std::uint32_t hole = 0;
  for (std::uint32_t row = size_; row < rows_used_; ++row) {
    const Usage moved = usage(row);
    if (!moved.is_live()) continue;
    while (usage(hole).is_live()) ++hole;
    std::memcpy(record(hole), record(row), format_.stride * sizeof(float));
    usage(hole) = moved;
    if (marks_) marks_->set(hole, marks_->of(row));
    index_.point_to(moved.key, hole);
  }
  rows_used_ = size_;
  first_free_ = kNoRow;
  ++erasures_;
}

void Partition::begin_next_index(PagePool::Block buckets) {
  buckets.zero();
  const IndexRef index{buckets.as<Bucket>(),
                       static_cast<std::uint32_t>(buckets.size() / sizeof(Bucket)), index_.salt};
  next_ = {std::move(buckets), index};
}

void Partition::copy_buckets(std::size_t count) {
  const IndexRef next = next_.index;
  // Buckets are in hash order in both indexes, so this walks through each once.
  for (const Bucket& bucket : std::span(index_.buckets + next_.copied, count)) {
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      const Key key = bucket.keys[slot];
      if (bucket.words[slot] != 0) place(next, key, next.home(key), bucket.words[slot]);
    }
  }
  next_.copied += static_cast<std::uint32_t>(count);
  if (next_.copied != index_.bucket_count) return;
  buckets_ = std::move(next_.buckets);
  index_ = next;
  next_ = {};
  extend_marks([&](ChangeMarks& marks) { marks.use_index(index_.bucket_count, size_ != 0); });
}

void Partition::rebuild_index(PagePool::Block buckets) {
  begin_next_index(std::move(buckets));
  copy_buckets(index_.bucket_count);
}

std::uint32_t Partition::add_key(Key key, std::uint32_t home) {
  ++size_;
  const std::uint32_t row = first_free_ == kNoRow ? rows_used_++ : first_free_;
  if (row == first_free_) std::memcpy(&first_free_, record(row), sizeof first_free_);
  if (format_.keeps_usage) usage(row) = Usage::of_new(key);
  if (place(index_, key, home, Bucket::word_of(row)) < next_.copied)
    place(next_.index, key, next_.index.home(key), Bucket::word_of(row));
  if (marks_) {
    marks_->set(row, RowMark::kNew);
    marks_->note_change(row, home);
  }
  return row;
}

void Partition::insert(std::span<const Key> keys, std::span<const std::uint32_t> chosen,
                       std::span<float*> records, std::span<RowPlace> places) {
  vectorised([&] {
    const RecordFormat format = format_;
    const IndexRef index = index_;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (i + kPrefetchDistance < chosen.size()) {
        prefetch(index.buckets + index.home(keys[chosen[i + kPrefetchDistance]]));
      }
      const Key key = keys[chosen[i]];
      const std::uint32_t row = add_key(key, index.home(key));
      if (!places.empty()) places[chosen[i]].row = row;
      float* const values = records[chosen[i]] = record(row);
      if (format.is_narrow()) {
        for (std::uint32_t at = 0; at < format.floats; ++at)
          format.store(values, at, format.initial_value(key, at));
        continue;
      }
      for (std::uint32_t at = 0; at < format.dim; ++at) values[at] = format.initial_value(key, at);
      for (std::uint32_t at = format.dim; at < format.floats; ++at)
        values[at] = format.initial_slot_value(at);
    }
  });
}

// One loop probes and copies, so a later key's bucket arrives while this one's record is copied.
void Partition::load(const Records& records, std::span<const std::uint32_t> chosen) {
  vectorised([&, keys = records.key_list(), weights = records.weights.as<float>(),
              state = records.state.as<float>()] {
    const RecordFormat format = format_;
    const IndexRef index = index_;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (i + kLoadsAhead < chosen.size()) {
        const std::uint32_t ahead = index.home(keys[chosen[i + kLoadsAhead]]);
        prefetch(index.buckets + ahead);
        prefetch(index.buckets + index.next(ahead));
      }
      if (i + kSourcesAhead < chosen.size()) {  // The processor cannot predict the gaps.
        const std::size_t ahead = chosen[i + kSourcesAhead];
        prefetch(weights + ahead * format.dim, format.dim);
        if (state != nullptr)
          prefetch(state + ahead * format.state_floats(), format.state_floats());
      }
      const std::size_t source = chosen[i];
      const std::uint32_t home = index.home(keys[source]);
      std::uint32_t row = index.find(keys[source], home);
      if (row == kNoRow) {
        row = add_key(keys[source], home);
      } else {
        note_change(row, keys[source]);
      }
      float* const values = record(row);
      store_weights(format, values, weights + source * format.dim, {});
      float* const own_state = values + format.state_offset;
      if (state != nullptr) {
        copy_floats(own_state, state + source * format.state_floats(), format.state_floats());
        continue;
      }
      for (std::uint32_t at = 0; at < format.state_floats(); ++at)
        own_state[at] = format.initial_slot_value(format.dim + at);
    }
  });
}

void Partition::erase(Key key) {
  if (size_ == 0) return;
  const std::uint32_t home = index_.home(key);
  const std::uint32_t row = index_.find(key, home);
  if (row == kNoRow) return;
  if (take_out(index_, home, row) < next_.copied) take_out(next_.index, next_.index.home(key), row);
  std::memcpy(record(row), &first_free_, sizeof first_free_);
  first_free_ = row;
  if (format_.keeps_usage) usage(row) = {};
  extend_marks([&](ChangeMarks& marks) {
    if (marks.of(row) != RowMark::kNew) marks.removed().add(key);
  });
  --size_;
  ++erasures_;
}

Usage* Partition::usage_of(Key key) const {
  const std::uint32_t row = size_ == 0 ? kNoRow : index_.find(key, index_.home(key));
  return row == kNoRow ? nullptr : &usage(row);
}

// Rows are erased from last to first, so that they are reused in the order that they lie in.
void Partition::remove(const Sweep& sweep) {
  std::array<Key, kPrefetchDistance> victims{};
  std::size_t count = 0;
  for (std::uint32_t row = rows_used_; row-- != 0;) {
    const Usage& each = usage(row);
    if (!sweep.takes(each)) continue;
    prefetch(index_.buckets + index_.home(each.key));
    prefetch(record(row));
    Key& slot = victims[count % victims.size()];
    if (count++ >= victims.size()) erase(slot);
    slot = each.key;
  }
  for (std::size_t i = count - std::min(count, victims.size()); i < count; ++i)
    erase(victims[i % victims.size()]);
}

void Partition::list(HashRange range, std::vector<Key>& keys, std::vector<float*>& records) const {
  if (size_ == 0) return;
  const std::uint32_t last = scale_hash(range.last, index_.bucket_count);
  for (std::uint32_t at = scale_hash(range.first, index_.bucket_count); at <= last; ++at) {
    index_.collect(at, range, [&](Key key, std::uint32_t row) {
      keys.push_back(key);
      records.push_back(record(row));
    });
  }
}

void Partition::track_changes(bool is_on) {
  marks_.reset();
  if (is_on) marks_.emplace(index_.salt);
  extend_marks([&](ChangeMarks& marks) {
    marks.hold_rows(arena_.capacity());
    marks.use_index(index_.bucket_count, false);
  });
}

void Partition::take_changes(HashRange range, RowChoice choice, std::vector<Key>& keys,
                             std::vector<float*>& records, RangeChanges& changes) {
  if (!marks_) throw InternalError("a table's changes are not being tracked");
  ChangeMarks& marks = *marks_;
  marks.removed().take(range, changes.removed);
  if (size_ == 0) return;
  const std::uint32_t first = scale_hash(range.first, index_.bucket_count);
  const std::uint32_t end = scale_hash(range.last, index_.bucket_count) + 1;
  const auto next = [&](std::uint32_t from) {
    return choice == RowChoice::kChanged ? marks.next_home(from, end) : from;
  };
  for (std::uint32_t at = next(first); at < end; at = next(at + 1)) {
    index_.collect(at, range, [&](Key key, std::uint32_t row) {
      if (!is_chosen(marks.of(row), choice)) return;
      changes.added += marks.of(row) == RowMark::kNew ? 1 : 0;
      marks.set(row, RowMark::kSaved);
      keys.push_back(key);
      records.push_back(record(row));
    });
    // The buckets at either end are also the homes of keys outside the range.
    if (choice != RowChoice::kUnchanged && at != first && at + 1 != end) marks.clear_home(at);
  }
}

}  // namespace hotrow::cpu
