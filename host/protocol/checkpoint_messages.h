// These messages save and restore checkpoints. A client drives such a task through stages in short
// requests, so that ordinary deadlines hold however large the tables are. Any of them may be sent
// again. Shard 0 admits one task at a time, and does the work that needs doing only once.

#pragma once

#include "host/protocol/codec.h"
#include "host/protocol/home_messages.h"
#include "host/protocol/table_messages.h"
#include "hotrow/checkpoint.h"
#include "hotrow/types.h"

namespace hotrow::protocol {

// Comes before a restore. Its reply is a CheckpointList.
struct ListCheckpoints {
  std::string path;
  bool claim = false;  // as in RestoreOptions
};

// Both lists start with the newest checkpoint.
struct CheckpointList {
  std::vector<std::string> committed;
  std::vector<std::string> unfinished;
  // The path that was asked for, resolved.
  std::string path;
};

// Moves a damaged checkpoint out of the way. Its reply is the checkpoint's new path.
struct SetAside {
  std::string path;
};

// Goes to shard 0. Its reply is a SavePlan.
struct PlanSave {
  std::string path;
  std::optional<std::uint64_t> step;
  std::uint32_t keep = 0;
  std::uint32_t increments = 0;
};

struct SavePlan {
  std::string path;
  // The checkpoint that this one is an increment of, or 0 for a full checkpoint.
  std::uint64_t parent_id = 0;
  // Whether the next checkpoint may be an increment of this one.
  bool tracks_changes = false;
  // What shard 0 has declared, which a client may not have told all the others of yet.
  std::vector<Declare> tables{};
  // The serial numbers of the variables that have all their parts. Only those are saved.
  std::vector<std::uint64_t> variables{};
  // Whether no file may hold more than one variable.
  bool keeps_variables_apart = false;
};

// Its reply is a bool, which is false if the shard cannot tell what has changed since the parent.
// The client then ends the task and plans another, which is a full save.
struct BeginSave {
  SavePlan plan;
  Sharding sharding = Sharding::kHash;
};

// Describes `count` bytes of an attachment, starting at byte `first`.
struct AttachmentRange {
  std::string name;
  std::string dtype;
  Shape shape;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

// Goes to shard 0, before kCopy. Its payload has the pieces' bytes, end to end.
struct Attach {
  // This counts from 1 in each save, so that a request which is sent again is recognised.
  std::uint64_t sequence = 0;
  std::vector<AttachmentRange> pieces{};
};

// Goes to shard 0, with the result of each shard's kSync.
struct CommitSave {
  std::vector<std::string> manifests;
  Metadata metadata;
};

// Goes to shard 0 before the others. Its reply is a RestorePlan.
struct BeginRestore {
  std::string path;
  Sharding sharding = Sharding::kHash;
  bool optimizer_state = true;
  bool version = true;
  std::optional<std::vector<std::string>> tables{};
  bool variables = true;
};

// Says roughly how much memory one of a checkpoint's tables takes.
struct TableSize {
  std::uint64_t table = 0;
  std::uint64_t bytes = 0;
  bool had_home = false;
};

struct RestorePlan {
  std::uint64_t checkpoint_id = 0;
  CheckpointInfo info;
  // Whether loading would replace any rows here.
  bool replaces_rows = false;
  std::vector<TableSize> tables{};
};

// May follow BeginSave or BeginRestore. Only its home saves or loads the rows of each such table.
struct PlaceTables {
  Homes homes;
};

enum class Stage : std::uint8_t {
  // These are the stages of a save.
  kCopy,    // to the page cache
  kSync,    // to the disk; its result is a manifest of this shard's parts
  kCommit,  // only shard 0's; its result is a CheckpointInfo
  kPrune,   // only shard 0's
  // These are the stages of a restore. The first two change nothing.
  kCheckVariables,
  kCheckRows,  // needless where no rows would be replaced, since loading checks them too
  kLoadRows,
  kLoadVariables,
  kConfirm,  // once every shard has loaded; its result is the shard's version
};

// Its reply is a StageProgress.
struct Advance {
  Stage stage = Stage::kCopy;
  // The shard answers after about this long, or once another request is waiting.
  std::uint8_t turn_ms = 100;
};

struct StageProgress {
  bool is_done = false;
  // This number keeps changing for as long as the shard makes progress.
  std::uint64_t work = 0;
  std::string result{};
};

// Its reply is a bool: whether the shard has changed since its save began.
struct CompareWithSave {};

// Undoes what a task has left half done. It goes to shard 0 after the others.
struct EndTask {
  // A restore has met damage while it filled tables that were empty on every shard. Emptying them
  // again puts everything back as it was.
  bool has_lost_nothing = false;
  // A save has been committed.
  bool is_saved = false;
  // No shard changed while that save was written.
  bool is_current = false;
};

struct CheckpointRequest {
  // A random number that names the task. For a save, it is also the checkpoint's id.
  std::uint64_t task = 0;
  // An action's index is sent, so append new ones and never reorder them.
  std::variant<ListCheckpoints, SetAside, PlanSave, BeginSave, CommitSave, BeginRestore, Advance,
               EndTask, CompareWithSave, Attach, PlaceTables>
      action;

  bool begins_task() const {
    return std::holds_alternative<BeginSave>(action) ||
           std::holds_alternative<BeginRestore>(action);
  }
};

// This belongs to no task. The reply's payload is the file of that part. With no part, it is the
// manifest of the newest checkpoint at the path, and the reply's head is that checkpoint's path.
struct ReadCheckpoint {
  std::string path;
  std::optional<std::string> part;
};

// Keeps restored variables that nobody has declared out of later saves. It belongs to no task.
struct DropRestoredVariables {
  std::vector<std::string> names;
};

auto fields(Wire, Is<ReadCheckpoint> auto& m) { return std::tie(m.path, m.part); }
auto fields(Wire, Is<DropRestoredVariables> auto& m) { return std::tie(m.names); }
auto fields(Wire, Is<AttachmentRange> auto& m) {
  return std::tie(m.name, m.dtype, m.shape, m.first, m.count);
}
auto fields(Wire, Is<Attach> auto& m) { return std::tie(m.sequence, m.pieces); }
auto fields(Wire, Is<CheckpointInfo> auto& m) {
  return std::tie(m.path, m.step, m.parent, m.bytes, m.metadata, m.id);
}
auto fields(Wire, Is<ListCheckpoints> auto& m) { return std::tie(m.path, m.claim); }
auto fields(Wire, Is<CheckpointList> auto& m) {
  return std::tie(m.committed, m.unfinished, m.path);
}
auto fields(Wire, Is<SetAside> auto& m) { return std::tie(m.path); }
auto fields(Wire, Is<PlanSave> auto& m) { return std::tie(m.path, m.step, m.keep, m.increments); }
auto fields(Wire, Is<SavePlan> auto& m) {
  return std::tie(m.path, m.parent_id, m.tracks_changes, m.tables, m.variables,
                  m.keeps_variables_apart);
}
auto fields(Wire, Is<BeginSave> auto& m) { return std::tie(m.plan, m.sharding); }
auto fields(Wire, Is<CommitSave> auto& m) { return std::tie(m.manifests, m.metadata); }
auto fields(Wire, Is<BeginRestore> auto& m) {
  return std::tie(m.path, m.sharding, m.optimizer_state, m.version, m.tables, m.variables);
}
auto fields(Wire, Is<TableSize> auto& m) { return std::tie(m.table, m.bytes, m.had_home); }
auto fields(Wire, Is<RestorePlan> auto& m) {
  return std::tie(m.checkpoint_id, m.info, m.replaces_rows, m.tables);
}
auto fields(Wire, Is<PlaceTables> auto& m) { return std::tie(m.homes); }
auto fields(Wire, Is<Advance> auto& m) { return std::tie(m.stage, m.turn_ms); }
auto fields(Wire, Is<StageProgress> auto& m) { return std::tie(m.is_done, m.work, m.result); }
auto fields(Wire, Is<CompareWithSave> auto& /*m*/) { return std::tie(); }
auto fields(Wire, Is<EndTask> auto& m) {
  return std::tie(m.has_lost_nothing, m.is_saved, m.is_current);
}
auto fields(Wire, Is<CheckpointRequest> auto& m) { return std::tie(m.task, m.action); }

}  // namespace hotrow::protocol
