// A ShardRestore loads one shard's share of a checkpoint, through the stages of protocol::Stage.

#pragma once

#include <deque>
#include <set>

#include "host/checkpoint/part_reader.h"
#include "host/shard/checkpoints/half_loaded.h"
#include "host/shard/checkpoints/shard_contents.h"

namespace hotrow {

class ShardRestore {
 public:
  // Throws, having changed nothing, if what is declared does not fit the checkpoint.
  ShardRestore(ShardContents shard, checkpoint::Checkpoint checkpoint,
               const protocol::BeginRestore& request);

  protocol::RestorePlan plan() const;
  // Has those tables loaded whole by their homes. It may throw as the constructor does.
  void place(protocol::Homes homes);
  protocol::StageProgress advance(protocol::Stage stage, const Turn& turn);

  // Returns whether the tables are half loaded.
  bool is_loading() const { return stage_ >= protocol::Stage::kLoadRows && !is_complete(); }
  bool is_complete() const { return stage_ == protocol::Stage::kConfirm && is_stage_done_; }
  // Empties the tables if they are half loaded, and records in `half_loaded` what it has changed.
  // `has_lost_nothing` is as in protocol::EndTask.
  void give_up(HalfLoaded& half_loaded, bool has_lost_nothing);
  // Takes what it has loaded out of `half_loaded`, once it is complete.
  void repair(HalfLoaded& half_loaded) const;
  bool sets_version() const { return sets_version_; }
  const checkpoint::Checkpoint& source() const { return checkpoint_; }
  // These say what it loads, which may be only a part of the checkpoint.
  const std::map<std::string, checkpoint::SavedTable>& tables() const { return tables_; }
  const std::set<std::string>& variables() const { return variable_names_; }
  bool loads_everything() const;

 private:
  void begin(protocol::Stage stage);
  // Returns false if nothing was left of the stage.
  bool step();

  std::vector<checkpoint::PartRef> variable_parts() const;
  std::vector<checkpoint::PartRef> row_parts() const;
  std::uint32_t home_of(const std::string& table) const;
  std::uint64_t expected_rows(const std::string& table) const;
  std::size_t row_limit(const std::string& table) const;
  void plan_room();
  void reset_tables();
  void load(const std::string& table, Records records);
  void complete();

  ShardContents shard_;
  checkpoint::Checkpoint checkpoint_;
  ShardMap map_;
  bool sets_version_;
  SavedVariables::Source variables_;
  std::set<std::string> variable_names_;
  // The chosen tables, without their optimizer state if that is not to be loaded.
  std::map<std::string, checkpoint::SavedTable> tables_;
  protocol::Homes homes_;
  // How many rows each of the evicting tables keeps, if they do not all fit.
  std::map<std::string, std::size_t> row_limits_;
  bool replaces_rows_ = false;

  protocol::Stage stage_ = protocol::Stage::kPrune;  // the one before a restore's first
  bool is_stage_done_ = true;
  std::uint64_t steps_ = 0;
  std::deque<std::uint64_t> part_ids_;
  std::unique_ptr<checkpoint::PartStream> stream_;
};

}  // namespace hotrow
