// An Attempt records what has been trained on a shard since a job last resumed. With it, a job that
// is restarted before its first checkpoint starts where it first did: tables that were empty are
// emptied, and variables get their values back. Assigned or restored rows are never removed.

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "host/shard/shard.h"

namespace hotrow {

class Attempt {
 public:
  // The tables that the shard has by now count as loaded.
  explicit Attempt(Shard& shard);

  // Leaves out whether trainers are alive, which only JobMembers knows.
  protocol::AttemptReview review(const std::string& series) const;
  void begin(const protocol::BeginAttempt& request);
  // Throws InvalidArgument if a table or variable whose title passes `is_used` still holds an
  // earlier attempt's training, which was neither undone nor replaced.
  void require_no_leftovers(const std::function<bool(const std::string&)>& is_used) const;
  bool has_leftovers() const { return !leftovers_.empty(); }

  // Call it when a client joins with no other connected.
  void note_new_job() { is_between_jobs_ = true; }
  // Keeps undo() from emptying these tables, which a finished job has trained.
  void keep(const std::set<std::uint64_t>& tables);
  // Call it for a checked write, before that is applied. `is_by_trainer` is whether its client has
  // pushed, in this write or before.
  void note_write(const protocol::Write& write, bool is_by_trainer);
  // Call it for any other request, once that has succeeded.
  void note_answered(const protocol::Request& request);
  void note_restored(const ShardRestore& restore);

 private:
  // What a part of a variable was before the attempt first changed it.
  struct FirstState {
    // The copy is missing if there was no room for it, or it is of no more use.
    std::optional<Records> elements{};
    std::uint64_t steps = 0;
    std::uint64_t skipped_rows = 0;
    // Whether its values have been assigned since it was last trained, so that they are to stay.
    bool is_reassigned = false;
  };

  void note_part(const protocol::PartRows& rows, bool is_loaded);
  void note_altered(const protocol::AlterTable& request);
  void undo(const std::vector<std::uint64_t>& loaded_tables);
  void give_up_undoing();
  const TableSpec& spec_of(std::uint64_t table) const;

  Shard& shard_;
  std::optional<std::string> series_;
  std::uint64_t first_version_;
  bool has_pushes_ = false;
  bool can_be_undone_ = false;
  bool is_between_jobs_ = false;
  // These hold tables and parts by id. A loaded table has rows that undo() must not remove.
  std::set<std::uint64_t> loaded_tables_;
  std::set<std::uint64_t> trained_tables_;
  std::map<std::uint64_t, FirstState> changed_parts_;
  std::size_t copied_bytes_ = 0;
  // The titles of the tables and variables that still hold an earlier attempt's training.
  std::set<std::string> leftovers_;
};

}  // namespace hotrow
