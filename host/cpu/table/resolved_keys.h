// A store groups a batch's keys, finds their records, and keeps both for its next call. A push
// usually names the keys of the pull before it, and then finds them grouped and looked up.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "host/cpu/table/key_groups.h"
#include "host/cpu/table/reduce.h"

namespace hotrow::cpu {

// A slice holds the keys that one thread takes: those of a whole table, or of one partition.
class ThreadSlice {
 public:
  std::span<Partition> partitions() const { return partitions_; }

  // Looks the keys up, unless the last result still holds. It may prefetch `floats` of each record.
  void find(std::size_t floats);
  bool has_all() const { return has_all_; }
  // Returns how many distinct keys of partitions()[partition] have no record.
  std::size_t missing(std::size_t partition) const { return missing_[partition].size(); }
  // The partitions must have room.
  void insert_missing();
  void erase() const;

  void list_missing(std::vector<Key>& keys) const;
  // Notes a use of the keys that have a record, if their table keeps usage.
  void note_use(std::uint64_t step, bool is_pull);

  // Sets sources[position] to each key's row, or to zeros. They last until the slice's next call.
  void list_sources(const float** sources);
  // Returns apply(groups). 16-bit records are changed as plain copies, and then rounded: to the
  // nearest, or for the update of a `step`, stochastically.
  template <class Apply>
  std::uint64_t change(const Terms& terms, std::optional<std::uint64_t> step, const Apply& apply) {
    const std::uint64_t skipped = apply(Groups{groups_, terms, positions_, plain_records(true)});
    if (format().is_narrow()) store_copies(step);
    note_changes();
    return skipped;
  }

 private:
  friend class ResolvedKeys;

  void group(std::span<Partition> partitions, std::span<const Key> keys);
  std::uint64_t erasures() const;
  const RecordFormat& format() const { return partitions_.front().format(); }
  std::span<float* const> plain_records(bool with_state);
  void note_changes() const;
  void store_copies(std::optional<std::uint64_t> step) const;

  std::span<Partition> partitions_;
  // These two are empty if the slice is of a whole table.
  std::vector<Key> dealt_keys_;
  std::vector<std::uint32_t> positions_;
  KeyGroups groups_;
  bool is_grouped_ = false;
  bool has_all_ = false;
  std::uint64_t erasures_seen_ = 0;
  std::vector<float*> records_;                      // by group
  std::vector<RowPlace> places_;                     // by group, and only while changes are tracked
  std::vector<std::vector<std::uint32_t>> missing_;  // groups, by partition
  // The step in which a pull was last noted for records_, so that it is not noted twice.
  std::optional<std::uint64_t> pulled_in_step_;
  std::vector<Usage*> usages_;
  std::vector<float> copied_floats_;
  std::vector<float*> copies_;  // by group
};

// This holds one table's keys in a batch, as one slice or as one for each partition.
class ResolvedKeys {
 public:
  // After either of these, each slice needs a call of find().
  void assign_whole(std::span<Partition> partitions, std::span<const Feature> features);
  void deal(std::span<Partition> partitions, std::span<const Feature> features);

  std::span<ThreadSlice> slices() { return slices_; }

 private:
  void deal_keys(const Finder& finder);

  const Partition* dealt_to_ = nullptr;
  std::vector<Key> dealt_keys_;
  std::vector<ThreadSlice> slices_;
};

}  // namespace hotrow::cpu
