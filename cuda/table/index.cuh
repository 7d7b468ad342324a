// The kernels of the hash index give each key a thread. What a thread writes, others read only in a
// later kernel; within one, threads meet only through atomics on slot words and counters.

#pragma once

#include <vector>

#include "cuda/table/device_batch.cuh"
#include "cuda/table/removal_log.cuh"
#include "cuda/table/table_ref.h"
#include "host/base/buffer_pool.h"

namespace hotrow::gpu {

// The thread that wins a new key's slot passes this from the first kernel to the second.
struct Claim {
  std::uint32_t row;
  std::uint32_t bucket;
  std::uint32_t slot;
};

// Each of these arrays has an element for each position, and may be null.
struct KeyNotes {
  // These are the keys of the call that last wrote the ids. Where one is the same, its id stands.
  const Key* earlier = nullptr;
  // The call's own keys are copied here.
  Key* to_keep = nullptr;
  // Where this is false, a gated table treats the key as absent. Where it is true, that table gives
  // the key a row if it has none.
  const bool* chosen = nullptr;
  // Whether the call goes on to write to the rows, which therefore count as changed.
  bool are_written = false;
};

// Sets ids[position], to kNoRow where the key is absent.
void find_keys(const DeviceBatch& batch, const TableRef* tables, std::uint32_t* ids);

// Like find_keys, but absent keys get initialised rows, for which the tables must have room.
// `claims` is scratch with one element per position.
void find_or_insert_keys(const DeviceBatch& batch, const TableRef* tables, std::uint32_t* ids,
                         Claim* claims, KeyNotes notes);

// Erases the keys at the positions that are `chosen`, or at all of them if that is null. Both
// functions need room in the log only if a table tracks its changes.
void erase_keys(const DeviceBatch& batch, const TableRef* tables, RemovalLogRef log,
                const bool* chosen = nullptr);

// Removes those of `count` rows from `first` on that `sweep` takes from a tracked table.
void remove_rows(const Queue& queue, const TableRef& table, std::uint32_t first,
                 std::uint32_t count, const Sweep& sweep, RemovalLogRef log);

class NewKeyCounter {
 public:
  // Returns pinned memory that holds, once the stream has run, the number of distinct absent keys
  // of each segment. If `listed` is not null, they go there from the segment's first position on.
  Buffer count(const DeviceBatch& batch, const TableRef* tables, const BufferPool& pinned,
               Key* listed = nullptr);

 private:
  Scratch set_space_, count_space_;
};

// `to` must be empty and large enough.
void copy_index(const Queue& queue, IndexRef from, IndexRef to);

// Says which of a range's keys to list, and where. By default they are only counted.
struct KeyListing {
  struct Counts {
    std::uint32_t chosen = 0;
    // How many of those that were listed were new.
    std::uint32_t added = 0;
  };

  Counts* counts = nullptr;
  // Unless this is null, rows are chosen by their marks, and those that are listed count as saved.
  RowMark* marks = nullptr;
  RowChoice choice = RowChoice::kAll;
  std::uint32_t capacity = 0;
  Key* keys = nullptr;
  std::uint32_t* rows = nullptr;
};

void list_range(const Queue& queue, IndexRef index, HashRange range, const KeyListing& listing);

}  // namespace hotrow::gpu
