// A PartitionedTable is one table of the CPU's store. Its keys are split by hash among partitions,
// which grow and shrink together.

#pragma once

#include <span>
#include <vector>

#include "host/backend/table_store.h"
#include "host/cpu/runtime/thread_pool.h"
#include "host/cpu/table/finder.h"
#include "host/cpu/table/partition.h"

namespace hotrow::cpu {

struct PartitionedTable {
  TableSpec spec;
  std::vector<Partition> partitions;
  TableStats stats;
  std::size_t row_limit = kNoRowLimit;

  // Call it after the partitions have gained or lost rows.
  void count_rows();

  // These do for this table what TableStore's do.
  void reserve(std::size_t rows, Reservation reservation);
  void shrink(std::size_t rows);
  std::size_t capacity() const;
  std::size_t bytes_to_hold(std::size_t rows) const;
  std::size_t bytes_beyond(std::size_t rows) const;
  // The records must have weights. `scratch` is overwritten.
  void load(const Records& records, std::vector<float*>& scratch, ThreadPool& threads);

  // Calls visit(i, usage) for each keys[i], all of which the table must have.
  template <class Visit>
  void for_each_usage(std::span<const Key> keys, const Visit& visit) const {
    const Finder finder(partitions);
    for (std::size_t i = 0; i < keys.size(); ++i)
      visit(i, *partitions[finder.partition_of(keys[i])].usage_of(keys[i]));
  }
  std::vector<Usage> sample_usage() const;
};

// A PartitionNeed is a partition, with the number of new keys that a call has for it.
struct PartitionNeed {
  const PartitionedTable* table;
  Partition* partition;
  std::size_t keys;
};

// Makes room for all of the needs, or throws and grows nothing. Returns whether there were any.
bool make_room(const std::vector<PartitionNeed>& needs, ThreadPool& threads);

}  // namespace hotrow::cpu
