#include "cuda/table/index.cuh"
#include "cuda/table/key_set.cuh"

namespace hotrow::gpu {
namespace {

// Marks a slot's word or an id whose lower bits are a position. The key at that position is new,
// and its thread has claimed a slot.
constexpr std::uint32_t kPending = 0x80000000;

// Works like IndexRef::find, but reads each bucket whole: four wide loads in one round trip.
__device__ std::uint32_t find_row(const IndexRef& index, Key key) {
  const std::uint32_t home = index.home(key);
  std::uint32_t at = home;
  do {
    const Bucket bucket = index.buckets[at];
    const std::uint32_t row = bucket.find(key);
    if (row != kNoRow || bucket.overflow == 0) return row;
    at = index.next(at);
  } while (at != home);
  return kNoRow;
}

// Returns whether the call is refused. One thread counts bad offsets for the host to find.
__device__ bool note_refusal(const BatchRef& batch, const TableRef* tables) {
  if (!batch.is_refused()) return false;
  const std::uint32_t refusal = batch.flags->refusal;
  if (refusal != BatchFlags::kNoRoom && blockIdx.y == 0 && thread_in_row() == 0) {
    ++tables[refusal - 1].state->refusals;
  }
  return true;
}

// Returns the position that owns the absent `key`. Threads with the same key walk the same slots,
// and during this kernel a slot only ever goes from empty to pending, so they agree without
// waiting.
__device__ std::uint32_t claim_slot(const BatchRef& batch, std::uint32_t segment,
                                    const IndexRef& index, Key key, std::uint32_t position,
                                    Claim& claim) {
  for (std::uint32_t at = index.home(key);; at = index.next(at)) {
    for (std::uint32_t slot = 0; slot < Bucket::kSlots; ++slot) {
      std::int32_t* const word = &index.buckets[at].words[slot];
      std::int32_t held = *word;
      if (held == 0) held = atomicCAS(word, 0, static_cast<std::int32_t>(kPending | position));
      if (held == 0) {
        claim.bucket = at;
        claim.slot = slot;
        return position;
      }
      const std::uint32_t owner = static_cast<std::uint32_t>(held) & ~kPending;
      if (held < 0 && batch.key_at(segment, owner) == key) return owner;
    }
  }
}

// Gives each peer a row: erased ones first, then unused ones.
__device__ std::uint32_t take_row(const TableRef& table, Peers peers) {
  const auto wanted = static_cast<std::int32_t>(peers.size());
  std::int32_t available = 0;
  std::uint32_t first_unused = 0;
  if (peers.leads()) {
    available = std::max(atomicSub(&table.state->free_rows, wanted), 0);
    if (available < wanted) {
      atomicAdd(&table.state->free_rows, wanted - available);
      first_unused = atomicAdd(&table.state->rows_used, wanted - available);
    }
  }
  const auto erased = static_cast<std::uint32_t>(peers.from_leader(available));
  first_unused = peers.from_leader(first_unused);
  return peers.rank() < erased ? table.arena.free_row(erased - 1 - peers.rank())
                               : first_unused + peers.rank() - erased;
}

__global__ void find(BatchRef batch, const TableRef* tables, std::uint32_t* ids) {
  if (note_refusal(batch, tables)) return;
  const Feature feature = batch.features[blockIdx.y];
  const TableRef table = tables[feature.segment];
  for_each_index(feature.key_count, [&](std::uint32_t i) {
    const std::uint32_t row = find_row(table.index, feature.keys[i]);
    ids[feature.begin + i] = row == kNoRow ? kNoRow : table.first_id + row;
  });
}

// A row that is still only claimed gets its mark when the claim is committed.
__device__ void note_change_if_held(const TableRef& table, std::uint32_t id) {
  if ((id & kPending) == 0 && table.has(id)) table.state->note_change(id - table.first_id);
}

// Keeps the key for the next call. Returns whether the last call has left its id at this position.
__device__ bool note_key(const KeyNotes& notes, const std::uint32_t* ids, std::uint32_t position,
                         Key key) {
  if (notes.to_keep != nullptr) notes.to_keep[position] = key;
  return notes.earlier != nullptr && notes.earlier[position] == key && ids[position] != kNoRow;
}

__global__ void find_or_claim(BatchRef batch, const TableRef* tables, std::uint32_t* ids,
                              Claim* claims, KeyNotes notes) {
  const Feature feature = batch.features[blockIdx.y];
  if (note_refusal(batch, tables)) {
    // The host does not know yet, and may tell the next call to trust these ids.
    return for_each_index(feature.key_count,
                          [&](std::uint32_t i) { ids[feature.begin + i] = kNoRow; });
  }
  const TableRef table = tables[feature.segment];
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    Claim claim{};
    std::uint32_t id = 0;
    const Key key = in_range ? feature.keys[i] : 0;
    if (in_range && !note_key(notes, ids, position, key)) {
      const bool is_passed_over = notes.chosen != nullptr && !notes.chosen[position];
      const std::uint32_t row = is_passed_over ? kNoRow : find_row(table.index, key);
      if (row != kNoRow || is_passed_over || (table.is_gated && notes.chosen == nullptr)) {
        id = table.first_id + row;  // which for kNoRow is the one before the first
      } else {
        id = kPending | claim_slot(batch, feature.segment, table.index, key, position, claim);
      }
      ids[position] = id;
    }
    if (in_range && notes.are_written) note_change_if_held(table, ids[position]);
    const bool owns = id == (kPending | position);
    const Peers owners = Peers::where(owns);
    if (!owns) return;
    claim.row = take_row(table, owners);
    claims[position] = claim;
    if (owners.leads()) atomicOr(&batch.flags->has_new_keys, 1U);
  });
}

// The warp writes its owners' records together, numbering lanes across them.
__device__ void initialise_records(const TableRef& table, const RecordFormat& format, Peers owners,
                                   Key key, std::uint32_t row) {
  const std::uint32_t total = owners.size() * format.floats;
  for (std::uint32_t at = lane(); at - lane() < total; at += kWarpLanes) {
    const std::uint32_t nth = std::min(at, total - 1) / format.floats;
    const auto source = static_cast<int>(__fns(owners.mask, 0, static_cast<int>(nth + 1)));
    const Key owner_key = __shfl_sync(kAllLanes, key, source);
    const std::uint32_t owner_row = __shfl_sync(kAllLanes, row, source);
    const std::uint32_t index = at - nth * format.floats;
    if (at < total)
      format.store(table.arena.record(owner_row), index, format.initial_value(owner_key, index));
  }
}

__global__ void commit_claims(BatchRef batch, const TableRef* tables, std::uint32_t* ids,
                              const Claim* claims) {
  if (batch.flags->has_new_keys == 0) return;
  const Feature feature = batch.features[blockIdx.y];
  const TableRef table = tables[feature.segment];
  const RecordFormat format = table.state->format;
  const IndexRef& index = table.index;
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    const std::uint32_t id = in_range ? ids[position] : 0;
    Claim claim{};
    if ((id & kPending) != 0) {
      claim = claims[id & ~kPending];
      ids[position] = table.first_id + claim.row;
    }
    const bool owns = id == (kPending | position);
    const Key key = owns ? feature.keys[i] : 0;
    if (owns) {
      index.buckets[claim.bucket].keys[claim.slot] = key;
      index.buckets[claim.bucket].words[claim.slot] = Bucket::word_of(claim.row);
      if (table.is_tracked) table.arena.usage(claim.row) = Usage::of_new(key);
      if (RowMark* const marks = table.state->marks) marks[claim.row] = RowMark::kNew;
      for (std::uint32_t at = index.home(key); at != claim.bucket; at = index.next(at)) {
        atomicAdd(&index.buckets[at].overflow, 1);
      }
    }
    initialise_records(table, format, Peers::where(owns), key, claim.row);
  });
}

// Returns the row that this thread freed, or kNoRow if the key is absent or a repeat got there
// first. A bucket's overflow count cannot reach 0 while a key that passed it is still there.
__device__ std::uint32_t remove_key(const IndexRef& index, Key key) {
  const std::uint32_t home = index.home(key);
  std::uint32_t freed = kNoRow;
  index.probe(home, [&](std::uint32_t at) {
    Bucket& bucket = index.buckets[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.keys[slot] != key || bucket.words[slot] == 0) continue;
      freed = Bucket::row_of(atomicExch(&bucket.words[slot], 0));
      for (std::uint32_t passed = home; freed != kNoRow && passed != at;
           passed = index.next(passed)) {
        atomicSub(&index.buckets[passed].overflow, 1);
      }
      return true;
    }
    return false;
  });
  return freed;
}

// Removes the key if it `goes`, and puts its row on the stack of erased rows. The whole warp calls
// it.
__device__ void remove_if(bool goes, const TableRef& table, Key key, RemovalLogRef log) {
  const std::uint32_t row = goes ? remove_key(table.index, key) : kNoRow;
  const RowMark* const marks = table.state->marks;
  if (marks != nullptr)
    log.add_if(row != kNoRow && marks[row] != RowMark::kNew, {key, table.number});
  const Peers erasers = Peers::where(row != kNoRow);
  if (row == kNoRow) return;
  auto* const depth = reinterpret_cast<std::uint32_t*>(&table.state->free_rows);
  table.arena.free_row(erasers.take(depth)) = row;
  if (table.is_tracked) table.arena.usage(row) = {};
}

__global__ void erase(BatchRef batch, const TableRef* tables, RemovalLogRef log,
                      const bool* chosen) {
  const Feature feature = batch.features[blockIdx.y];
  const TableRef table = tables[feature.segment];
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const bool goes = in_range && (chosen == nullptr || chosen[feature.begin + i]);
    remove_if(goes, table, goes ? feature.keys[i] : 0, log);
  });
}

__global__ void sweep_rows(TableRef table, std::uint32_t first, std::uint32_t count, Sweep sweep,
                           RemovalLogRef log) {
  const std::uint32_t used = std::max(table.state->rows_used, first) - first;
  for_each_index_by_warp(std::min(count, used), [&](std::uint32_t i, bool in_range) {
    const Usage usage = in_range ? table.arena.usage(first + i) : Usage{};
    const bool goes = sweep.takes(usage);
    const Peers going = Peers::where(goes);
    if (goes && going.leads()) atomicAdd(&table.state->swept_rows, going.size());
    remove_if(goes, table, usage.key, log);
  });
}

__global__ void count_absent(BatchRef batch, const TableRef* tables, KeySet seen,
                             std::uint32_t* counts, Key* listed) {
  const Feature feature = batch.features[blockIdx.y];
  const IndexRef index = tables[feature.segment].index;
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    const bool is_new = in_range && find_row(index, feature.keys[i]) == kNoRow &&
                        seen.insert(batch, feature.segment, feature.keys[i], position) == position;
    const Peers finders = Peers::where(is_new);
    if (!is_new) return;
    const std::uint32_t at = finders.take(&counts[feature.segment]);
    if (listed != nullptr) listed[batch.segments[feature.segment].begin + at] = feature.keys[i];
  });
}

__device__ void place_distinct(const IndexRef& index, Key key, std::int32_t word) {
  for (std::uint32_t at = index.home(key);; at = index.next(at)) {
    Bucket& bucket = index.buckets[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.words[slot] != 0 || atomicCAS(&bucket.words[slot], 0, word) != 0) continue;
      bucket.keys[slot] = key;
      return;
    }
    atomicAdd(&bucket.overflow, 1);
  }
}

__global__ void rehash(IndexRef from, IndexRef to) {
  for_each_index(from.bucket_count, [&](std::uint32_t at) {
    const Bucket& bucket = from.buckets[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.words[slot] != 0) place_distinct(to, bucket.keys[slot], bucket.words[slot]);
    }
  });
}

__global__ void collect(IndexRef index, HashRange range, std::uint32_t first_bucket,
                        std::uint32_t buckets, KeyListing listing) {
  for_each_index(buckets, [&](std::uint32_t i) {
    index.collect(first_bucket + i, range, [&](Key key, std::uint32_t row) {
      const RowMark mark = listing.marks == nullptr ? RowMark::kSaved : listing.marks[row];
      if (!is_chosen(mark, listing.choice)) return;
      const std::uint32_t at = atomicAdd(&listing.counts->chosen, 1);
      if (at >= listing.capacity) return;
      listing.keys[at] = key;
      listing.rows[at] = row;
      if (mark == RowMark::kNew) atomicAdd(&listing.counts->added, 1);
      if (mark != RowMark::kSaved) listing.marks[row] = RowMark::kSaved;
    });
  });
}

}  // namespace

void find_keys(const DeviceBatch& batch, const TableRef* tables, std::uint32_t* ids) {
  launch(batch.queue(), find, batch.grid_over_keys(), batch.ref(), tables, ids);
}

void find_or_insert_keys(const DeviceBatch& batch, const TableRef* tables, std::uint32_t* ids,
                         Claim* claims, KeyNotes notes) {
  const dim3 grid = batch.grid_over_keys();
  launch(batch.queue(), find_or_claim, grid, batch.ref(), tables, ids, claims, notes);
  launch(batch.queue(), commit_claims, grid, batch.ref(), tables, ids, claims);
}

void erase_keys(const DeviceBatch& batch, const TableRef* tables, RemovalLogRef log,
                const bool* chosen) {
  launch(batch.queue(), erase, batch.grid_over_keys(), batch.ref(), tables, log, chosen);
}

void remove_rows(const Queue& queue, const TableRef& table, std::uint32_t first,
                 std::uint32_t count, const Sweep& sweep, RemovalLogRef log) {
  launch(queue, sweep_rows, grid_for(count), table, first, count, sweep, log);
}

Buffer NewKeyCounter::count(const DeviceBatch& batch, const TableRef* tables,
                            const BufferPool& pinned, Key* listed) {
  const Queue& queue = batch.queue();
  Buffer counts = pinned.acquire(batch.segments().size() * sizeof(std::uint32_t));
  auto* const on_device = count_space_.reserve<std::uint32_t>(queue, batch.segments().size());
  queue.fill(on_device, 0, counts.size());
  launch(queue, count_absent, batch.grid_over_keys(), batch.ref(), tables,
         KeySet(queue, batch.host(), set_space_), on_device, listed);
  queue.copy(counts.data(), on_device, counts.size());
  return counts;
}

void copy_index(const Queue& queue, IndexRef from, IndexRef to) {
  launch(queue, rehash, grid_for(from.bucket_count), from, to);
}

void list_range(const Queue& queue, IndexRef index, HashRange range, const KeyListing& listing) {
  const std::uint32_t first = scale_hash(range.first, index.bucket_count);
  const std::uint32_t buckets = scale_hash(range.last, index.bucket_count) - first + 1;
  queue.fill(listing.counts, 0, sizeof *listing.counts);
  launch(queue, collect, grid_for(buckets), index, range, first, buckets, listing);
}

}  // namespace hotrow::gpu
