#include "host/server/attempt.h"

#include <fmt/format.h>

#include <algorithm>

namespace hotrow {
namespace {

using protocol::Start;

// The host memory that copies of variables may take until a job's first checkpoint.
constexpr std::size_t kMaxCopiedBytes = std::size_t{256} << 20;

Records copy_of(const StoredPart& part) {
  return part.copy_out(part.first_element(), part.end_element() - part.first_element(),
                       BufferPool());
}

}  // namespace

Attempt::Attempt(Shard& shard) : shard_(shard), first_version_(shard.version()) {
  for (const checkpoint::SavedTable& table : shard.tables().list())
    loaded_tables_.insert(table.spec.id());
}

const TableSpec& Attempt::spec_of(std::uint64_t table) const {
  return shard_.tables().spec(shard_.tables().find(table));
}

protocol::AttemptReview Attempt::review(const std::string& series) const {
  protocol::AttemptReview review{.has_pushes = has_pushes_,
                                 .has_same_series = series_ == series,
                                 .can_be_undone = series_ == series && can_be_undone_};
  std::ranges::set_intersection(trained_tables_, loaded_tables_,
                                std::back_inserter(review.loaded_tables));
  return review;
}

void Attempt::begin(const protocol::BeginAttempt& request) {
  if (request.start == Start::kUndoing) undo(request.loaded_tables);
  give_up_undoing();
  loaded_tables_.insert(trained_tables_.begin(), trained_tables_.end());
  leftovers_.clear();
  const bool has_checkpoint = request.start <= Start::kFromCheckpointAfterDeath;
  if (request.start == Start::kFromCheckpoint || request.start == Start::kAsItIs) {
    trained_tables_.clear();
    changed_parts_.clear();
  }
  // Beside a checkpoint, a variable that was only assigned holds no training.
  std::erase_if(changed_parts_, [&](const auto& entry) {
    return has_checkpoint && shard_.variables().find(entry.first).steps() == entry.second.steps;
  });
  for (const std::uint64_t table : trained_tables_) leftovers_.insert(spec_of(table).title());
  for (const auto& [id, first] : changed_parts_)
    leftovers_.insert(shard_.variables().find(id).spec().title());
  const bool starts_again = !has_checkpoint && request.start != Start::kAsItIs;
  if (starts_again && series_ == request.series) shard_.tables().set_version(first_version_);
  first_version_ = shard_.version();
  series_ = request.series;
  has_pushes_ = !leftovers_.empty();
  can_be_undone_ = !has_checkpoint;
  is_between_jobs_ = false;
}

void Attempt::undo(const std::vector<std::uint64_t>& loaded_tables) {
  const std::set loaded(loaded_tables.begin(), loaded_tables.end());
  std::erase_if(trained_tables_, [&](std::uint64_t table) {
    if (loaded.contains(table)) return false;
    shard_.tables().clear(shard_.tables().find(table));
    return true;
  });
  std::erase_if(changed_parts_, [&](const auto& entry) {
    const auto& [id, first] = entry;
    if (!first.elements) return false;
    StoredPart& part = shard_.variables().find(id);
    Records elements = *first.elements;
    if (first.is_reassigned) elements.weights = copy_of(part).weights;
    part.restart(first.steps, first.skipped_rows);
    part.copy_in(part.first_element(), elements);
    return true;
  });
  shard_.checkpoints().guard().note_rows_replaced();
}

void Attempt::give_up_undoing() {
  can_be_undone_ = false;
  copied_bytes_ = 0;
  for (auto& [id, first] : changed_parts_) first.elements.reset();
}

void Attempt::require_no_leftovers(const std::function<bool(const std::string&)>& is_used) const {
  const auto found = std::ranges::find_if(leftovers_, is_used);
  if (found == leftovers_.end()) return;
  const std::string& title = *found;
  throw InvalidArgument(
      fmt::format("{} has no checkpoint of it, but {} still holds what an earlier run trained: {}, "
                  "or restart the servers",
                  series_.value_or(""), title,
                  title.starts_with("table") ? "restore it, clear() it" : "restore it"));
}

void Attempt::note_write(const protocol::Write& write, bool is_by_trainer) {
  const bool is_push = write.kind == protocol::WriteKind::kPush;
  // A new job that trains without resuming mixes its work with the attempt's, so undoing ends.
  if (is_push && std::exchange(is_between_jobs_, false)) give_up_undoing();
  has_pushes_ |= is_push;
  for (const protocol::TableKeys& table : write.tables) {
    if (is_push) trained_tables_.insert(table.table);
    if (write.kind == protocol::WriteKind::kAssign) loaded_tables_.insert(table.table);
  }
  for (const protocol::PartRows& rows : write.parts)
    note_part(rows, write.kind == protocol::WriteKind::kAssign && !is_by_trainer);
}

void Attempt::keep(const std::set<std::uint64_t>& tables) {
  loaded_tables_.insert(tables.begin(), tables.end());
}

void Attempt::note_part(const protocol::PartRows& rows, bool is_loaded) {
  if (const auto found = changed_parts_.find(rows.id); found != changed_parts_.end()) {
    found->second.is_reassigned = is_loaded;
    // A partial assignment mixes loaded rows with trained ones, which cannot be undone.
    if (is_loaded && !rows.is_whole) found->second.elements.reset();
    return;
  }
  if (is_loaded) return;
  const StoredPart& part = shard_.variables().find(rows.id);
  FirstState first{.steps = part.steps(), .skipped_rows = part.skipped_rows()};
  if (can_be_undone_ && part.bytes() <= kMaxCopiedBytes - copied_bytes_) {
    first.elements = copy_of(part);
    copied_bytes_ += part.bytes();
  }
  changed_parts_.emplace(rows.id, std::move(first));
}

void Attempt::note_answered(const protocol::Request& request) {
  if (const auto* change = std::get_if<protocol::ChangeTable>(&request)) {
    if (!change->clears()) {
      loaded_tables_.insert(change->table);
    } else if (!change->only_checks()) {
      loaded_tables_.erase(change->table);
      trained_tables_.erase(change->table);
      leftovers_.erase(spec_of(change->table).title());
    }
  }
  const auto* alter = std::get_if<protocol::AlterTable>(&request);
  if (alter != nullptr && alter->stage == protocol::AlterTable::Stage::kCommit)
    note_altered(*alter);
  const auto* ending = protocol::action_of<protocol::EndTask>(request);
  if (ending != nullptr && ending->is_saved) give_up_undoing();
}

void Attempt::note_altered(const protocol::AlterTable& request) {
  const auto* rename = std::get_if<protocol::Rename>(&request.change);
  if (rename == nullptr && !request.drops()) return;
  for (std::set<std::uint64_t>* const tables : {&loaded_tables_, &trained_tables_}) {
    if (tables->erase(table_id(request.name)) != 0 && rename != nullptr)
      tables->insert(table_id(rename->name));
  }
  if (leftovers_.erase(table_title(request.name)) != 0 && rename != nullptr)
    leftovers_.insert(table_title(rename->name));
}

void Attempt::note_restored(const ShardRestore& restore) {
  if (restore.sets_version()) first_version_ = shard_.version();
  for (const auto& [name, table] : restore.tables()) {
    loaded_tables_.insert(table.spec.id());
    trained_tables_.erase(table.spec.id());
    leftovers_.erase(table.spec.title());
  }
  std::erase_if(changed_parts_, [&](const auto& entry) {
    const VariableSpec& spec = shard_.variables().find(entry.first).spec();
    if (!restore.variables().contains(spec.name)) return false;
    leftovers_.erase(spec.title());
    return true;
  });
}

}  // namespace hotrow
