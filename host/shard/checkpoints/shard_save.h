// A ShardSave writes one shard's parts of a checkpoint. Other requests may come between its turns,
// but a chunk of records or a variable's part is copied whole within one.

#pragma once

#include <deque>

#include "host/checkpoint/part_reader.h"
#include "host/checkpoint/part_writer.h"
#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

// A Baseline is the last checkpoint as one shard wrote it, which an increment can build on.
struct Baseline {
  struct Table {
    std::uint32_t number = 0;  // in the store
    std::uint64_t rows = 0;
  };

  // Returns whether the store knows all that has changed since the checkpoint with that id.
  bool can_be_built_on(std::uint64_t id, TableCatalog& catalog) const;

  std::uint64_t checkpoint_id = 0;  // 0 while there is none
  std::map<std::string, Table> tables;
};

class ShardSave {
 public:
  // If the plan has a parent, the baseline must be fit to build on.
  ShardSave(ShardContents shard, Baseline& baseline, std::uint64_t id,
            const protocol::BeginSave& request);

  // Leaves out the rows of tables with another home, which are copies from a move under way.
  void place(protocol::Homes homes) { homes_ = std::move(homes); }
  // It keeps the payload until that is written.
  void attach(const protocol::Attach& request, const Buffer& payload);
  protocol::StageProgress copy(const Turn& turn);
  protocol::StageProgress sync() const;
  // Runs copy() and sync() to their end, and returns the manifest of this shard's parts.
  const checkpoint::Manifest& finish();

  // Returns what TableCatalog::changes() was when the save began.
  std::uint64_t changes_before() const { return changes_before_; }

 private:
  void list_variables(const std::vector<std::uint64_t>& serials);
  void list_undeclared_variables();
  // Returns false if nothing was left to copy.
  bool copy_next();
  void copy_chunk(checkpoint::SavedTable& saved);
  void copy_changes(checkpoint::SavedTable& saved, std::uint32_t number);
  void add_records(const TableSpec& table, const Records& records);
  void copy_part(const StoredPart& part);
  void carry_over(const checkpoint::PartRef& source);

  ShardContents shard_;
  Baseline& baseline_;
  // This is empty unless the checkpoint is an increment. Tables that it lacks are written whole.
  std::map<std::string, Baseline::Table> parent_tables_;
  bool is_next_baseline_;
  bool keeps_variables_apart_;
  std::uint64_t changes_before_;
  protocol::Homes homes_;
  checkpoint::Manifest manifest_;
  BufferPool pool_;
  checkpoint::PartWriter writer_;

  // What is left to copy.
  std::deque<std::uint64_t> part_ids_;
  std::map<std::string, SavedVariables::Source> undeclared_;
  std::deque<checkpoint::PartRef> undeclared_files_;
  std::deque<std::string> tables_;
  // These two are of tables_.front(). A range of changes is as wide as that many whole chunks.
  std::uint64_t cursor_ = 0;
  std::uint64_t widening_ = 1;

  std::uint64_t last_attach_ = 0;
  std::uint64_t chunks_ = 0;
  bool is_copied_ = false;
};

}  // namespace hotrow
