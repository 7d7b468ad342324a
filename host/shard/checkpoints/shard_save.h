// A ShardSave writes one shard's parts of a checkpoint. Other requests may come between its turns,
// but a chunk of records or a variable's part is copied whole within one.

#pragma once

#include <deque>

#include "host/checkpoint/part_reader.h"
#include "host/checkpoint/part_writer.h"
#include "host/checkpoint/row_history.h"
#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

// The rows that the next incremental checkpoint is compared with.
struct Baseline {
  std::uint64_t checkpoint_id = 0;  // 0 while there is none
  std::map<std::string, checkpoint::RowHistory> tables;
};

class ShardSave {
 public:
  ShardSave(ShardContents shard, Baseline& baseline, std::uint64_t id,
            const protocol::BeginSave& request);

  // Leaves out the rows of tables with another home, which are copies from a move under way.
  void place(protocol::Homes homes) { homes_ = std::move(homes); }
  // It keeps the payload until that is written.
  void attach(const protocol::Attach& request, const Buffer& payload);
  protocol::StageProgress copy(const Deadline& turn);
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
  void copy_chunk(const std::string& table);
  void add_records(const TableSpec& table, const Records& records);
  void copy_part(const StoredPart& part);
  void carry_over(const checkpoint::PartRef& source);

  ShardContents shard_;
  Baseline& baseline_;
  bool remembers_rows_;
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
  std::uint64_t cursor_ = 0;  // within tables_.front()

  std::uint64_t last_attach_ = 0;
  std::uint64_t chunks_ = 0;
  bool is_copied_ = false;
};

}  // namespace hotrow
