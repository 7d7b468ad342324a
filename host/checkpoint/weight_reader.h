// A WeightReader reads what one shard of a read-only copy needs from one link of a chain: its keys'
// weights and removals, and the variables. Damage is a DataLoss, as in read_part.

#pragma once

#include <functional>
#include <map>

#include "host/checkpoint/part_reader.h"

namespace hotrow::checkpoint {

class WeightReader {
 public:
  // Records that have only keys are removals.
  using Visit = std::function<void(const std::string& table, const Records& records)>;

  // The link must outlive the reader. `between_parts` may throw to give up.
  WeightReader(const ChainEntry& link, ShardMap shards, std::uint32_t shard, BufferPool pool,
               std::function<void()> between_parts);

  // Checks the parts whose rows this shard does not need. Every shard of a copy then refuses the
  // same links, so that they stop at the same one with no need to confer.
  void check_other_parts() const;
  // Returns the values of all variables but those that only training needs.
  std::map<std::string, Buffer> read_variables() const;
  // Reads every part, so that damage shows before any row is used. An increment needs it.
  void check();
  // Visits the removals, and then the rows. A key that has both is left out of the removals, since
  // it must never seem to be absent.
  void read_rows(const Visit& visit);

 private:
  struct Removals {
    std::vector<Key> keys;  // sorted
    std::vector<bool> has_row;
  };

  bool has_own_keys(const Part& part) const;
  void read_parts(PartKind kind, const Visit& visit) const;

  const ChainEntry& link_;
  ShardMap shards_;
  std::uint32_t shard_;
  BufferPool pool_;
  std::function<void()> between_parts_;
  std::map<std::string, Removals> removals_;
  // check() keeps the rows of a small link, which then need not be read again.
  std::optional<std::vector<std::pair<std::string, Records>>> kept_;
};

}  // namespace hotrow::checkpoint
