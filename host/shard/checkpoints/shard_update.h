// A ShardUpdate brings a read-only shard to the next checkpoint of its series, in steps so short
// that reads can go on between them. A table that is being served changes in place, a whole row at
// a time, so it is never in memory twice. Any other gets its name only once it is complete.

#pragma once

#include <deque>
#include <map>

#include "host/checkpoint/manifest.h"
#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

class ShardUpdate {
 public:
  // The manifest must outlive the update. If it has a parent, that must be what the shard holds.
  // `variables` has the values of those that the shard is to hold, by name.
  ShardUpdate(ShardContents shard, const checkpoint::Manifest& manifest,
              std::map<std::string, Buffer> variables);
  ShardUpdate(const ShardUpdate&) = delete;
  ShardUpdate& operator=(const ShardUpdate&) = delete;
  // Frees what has not been put in place.
  ~ShardUpdate();

  // Call it first. It returns whether the update will change rows that are being served. Unless
  // it is `in_place`, which an increment must be, every table is made anew.
  bool begin(bool in_place);
  // Each of the next two does one step, and returns false once it has no more to do. This one loads
  // some rows or removals, and leaves the rest in `records`.
  bool load_some(const std::string& table, Records& records);
  // Call it once everything has been loaded.
  bool complete_some();
  // Puts the new tables and the variables in place, and drops those that the checkpoint lacks.
  void finish();

 private:
  struct Target {
    std::uint32_t table = 0;
    bool is_served = false;
    std::uint64_t loaded_rows = 0;
  };

  std::size_t rows_in_step(std::uint32_t table) const;
  // Returns false once no row is left that a full checkpoint lacks.
  bool remove_some_stale_rows(const Target& target);

  ShardContents shard_;
  const checkpoint::Manifest& manifest_;
  std::map<std::string, Buffer> values_;
  std::map<std::string, Target> targets_;
  // These tables may have rows that the checkpoint lacks. The cursor is in the first.
  std::deque<std::string> to_sweep_;
  std::uint64_t cursor_ = 0;
  // These parts of variables are still to be made, and those have been.
  std::deque<std::pair<VariableSpec, std::uint32_t>> to_make_;
  std::map<std::uint64_t, StoredPart> parts_;
};

}  // namespace hotrow
