// A TableStore holds the tables of one shard, and queues operations on their device in order. One
// that throws has changed nothing; for want of rows it throws TableFull. It is not thread-safe. A
// store keeps the Usage of rows, and RowPolicyEnforcer decides by it which stay.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/backend/changes.h"
#include "host/backend/memory_budget.h"
#include "host/rows/bucket.h"
#include "host/rows/ranking.h"
#include "host/rows/records.h"
#include "host/rows/table_spec.h"
#include "host/rows/usage.h"

namespace hotrow {

enum class OnMiss : std::uint8_t { kInsert, kZeros };

// With kApply, a call gives no rows to the absent keys of a table that has an admission policy.
enum class Admission : bool { kBypass, kApply };

// Whether a reservation allows for keys that spread unevenly over a store's partitions in its
// records too, or only in its index. Records are cheap to add, and slow to give back.
enum class Reservation : bool { kExact, kWithSlack };

struct StoreOptions {
  // Bytes that indexes and records may take; 0 for no limit but the device's.
  std::size_t memory_limit = 0;
  // Salts the index hash, which no result depends on. Stores should differ in it: keys that arrive
  // in the hash order of another store would otherwise pile up in a few buckets.
  std::uint64_t salt = 0;
  std::size_t host_memory = 0;  // as in ServerOptions
};

// Says where a table counts the ids that have no row, and how many pulls earn one.
struct AdmissionRule {
  std::uint32_t sightings = 0;
  std::uint32_t pulls = 0;
};

// A Survey has what it takes to choose which of a table's rows a call evicts.
struct Survey {
  TableStats stats;
  // The number of the call's distinct keys that have no row.
  std::size_t absent = 0;
  // The usage of up to kUsageSamples rows, spread evenly.
  std::vector<Usage> sample;
};

struct TableSweep {
  std::uint32_t table = 0;
  Sweep sweep;
};

class TableStore {
 public:
  virtual ~TableStore() = default;

  // Returns the budget that the tables are charged to. The shard's variables share it.
  virtual MemoryBudget& budget() = 0;
  // Returns the budget that bounds the rows, which is the host tier's if there is one.
  virtual MemoryBudget& row_budget() { return budget(); }
  // Returns the limit of budget() plus that of any host tier.
  virtual std::size_t memory_limit() const = 0;
  // Returns about how much more of the device's memory the tables could take, with a limit or not.
  virtual std::size_t free_bytes() const = 0;

  // Returns the number by which batches name the table: 0, then 1, and so on.
  virtual std::uint32_t add_table(const TableSpec& spec) = 0;

  // Makes room for that many rows in all. Waits for queued work.
  virtual void reserve(std::uint32_t table, std::size_t rows, Reservation reservation) = 0;
  // Returns the most bytes of row_budget() that reserving that many rows with slack would need.
  virtual std::size_t bytes_to_hold(std::uint32_t table, std::size_t rows) const = 0;

  // Frees a table's room beyond `rows` rows, or beyond those that it holds if they are more. The
  // table must keep usage. Records may move, but no row changes. Waits for queued work.
  virtual void shrink(std::uint32_t table, std::size_t rows) = 0;
  // The bytes of row_budget() that shrink() would free, if the table held at most that many rows.
  virtual std::size_t bytes_beyond(std::uint32_t table, std::size_t rows) const = 0;

  // With a host tier, moves records there until budget() has `bytes` free, or no more can move.
  // Waits for queued work.
  virtual void spill(std::size_t /*bytes*/) {}
  // The bytes that spill() would move if the host tier had room for them.
  virtual std::size_t bytes_to_spill(std::size_t /*bytes*/) const { return 0; }

  // Frees a table's rows, and makes it a new table of that spec.
  virtual void replace_table(std::uint32_t table, const TableSpec& spec) = 0;
  // Gives the memory that tables have freed back to the system, if the store would otherwise keep
  // it for them.
  virtual void return_free_memory() {}
  // Changes a table's spec and counts, and keeps its rows. The layout of records must not change.
  virtual void redeclare(std::uint32_t table, const TableSpec& spec, std::uint64_t steps,
                         std::uint64_t skipped_rows) = 0;

  // Until the table is replaced, only load() can grow it beyond that many rows.
  virtual void limit_rows(std::uint32_t table, std::size_t rows) = 0;

  // Writes each feature's rows. Like update, it inserts no keys into a table that has admission.
  virtual void lookup(const Batch& batch, OnMiss on_miss) = 0;
  // Sums each key's gradients, multiplies by `scale` and runs the optimizer once. Every table that
  // the batch names advances a step, with keys or without. Absent keys are inserted first.
  virtual void update(const Batch& batch, float scale) = 0;
  virtual void assign(const Batch& batch) = 0;
  virtual void erase(const Batch& batch) = 0;

  // Makes room for one replay of a CUDA graph that pulls and pushes the batch, whose keys it only
  // counts. Returns false if the calls have to be made in the ordinary way.
  virtual bool prepare_replay(const Batch& /*batch*/) { return false; }

  // Counts a sighting of each key that has no row, and gives one to those that have enough, all
  // with no wait for the device. There is a rule for each segment. It returns false, having changed
  // nothing, unless every key could be new and still fit; the caller then uses enter().
  virtual bool try_admit(const Batch& /*batch*/, std::span<const AdmissionRule> /*rules*/) {
    return false;
  }

  // Forgets the table's changes, and from now on notes them or does not. A change is a write, an
  // insertion, a removal, or a use of a row that keeps usage. Waits for queued work.
  virtual void track_changes(std::uint32_t table, bool is_on) = 0;
  // Tracking also ends when the table is replaced, or there is no memory to go on with it.
  virtual bool tracks_changes(std::uint32_t table) const = 0;

  // Returns how many rows the table has memory for already.
  virtual std::size_t capacity(std::uint32_t table) const = 0;
  // These two may lag behind queued work, but not just after a call that waits or throws TableFull.
  // The first has none of RowPolicyEnforcer's counts.
  virtual TableOccupancy occupancy(std::uint32_t table) const = 0;
  virtual TableStats recent_stats(std::uint32_t table) const = 0;

  // These wait for queued work.
  virtual TableStats stats(std::uint32_t table) = 0;
  // Records are in the device's staging memory, which `pool` must provide, and are less than 1 GiB.
  virtual Records scan(std::uint32_t table, HashRange range, const BufferPool& pool) = 0;
  // Scans the chosen rows of a table that tracks its changes. Those rows, and the range's removals,
  // then count as saved.
  virtual RangeChanges take_changes(std::uint32_t table, HashRange range, RowChoice choice,
                                    const BufferPool& pool) = 0;
  // Returns each row of the range for each query whose floor does not beat it. The queries are
  // packed, and like the floors are in host memory.
  virtual std::vector<Candidate> rank(std::uint32_t table, HashRange range,
                                      std::span<const float> queries,
                                      std::span<const ScoredKey> floors) = 0;
  // Inserts or overwrites. State that is left out starts afresh, and records with only keys erase.
  virtual void load(std::uint32_t table, const Records& records) = 0;
  // Returns each segment's distinct keys that have no row. The rest count as used, but not pulled.
  virtual std::vector<std::vector<Key>> absent_keys(const Batch& batch) = 0;
  // Pulls distinct keys with no output, and gives each a row whatever its table's policy. Returns
  // their Usage::pulls by position, or zeros where there is none.
  virtual std::vector<std::uint32_t> enter(const Batch& batch) = 0;
  // These two are for tables that keep usage, and wait once however many there are. The first
  // surveys each segment's table, once the batch's rows have counted as used. The second returns
  // how many rows each sweep removed.
  virtual std::vector<Survey> survey(const Batch& batch) = 0;
  virtual std::vector<std::uint64_t> remove(std::span<const TableSweep> sweeps) = 0;
  // Also throws for a queued operation that the device refused because of its offsets, or in
  // a CUDA graph for lack of room.
  virtual void synchronize() = 0;

  // Frees the scratch of large calls, if PeakUse finds that they have passed. Calls do this too, so
  // only a store that may fall idle needs it, about once a second.
  virtual void trim_if_stale() = 0;
};

}  // namespace hotrow
