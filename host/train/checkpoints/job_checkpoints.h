// JobCheckpoints decides where a job starts and when it saves. Every worker makes the same calls,
// and rank 0 does the work. With no checkpoint folder and no warm start, the calls do nothing.

#pragma once

#include "host/base/deadline.h"
#include "host/job/work.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/job_state.h"
#include "host/train/model_runner.h"

namespace hotrow::train {

class JobCheckpoints {
 public:
  // It keeps `history` up to date, though only rank 0's has the newest path.
  JobCheckpoints(const Settings& settings, Client& client, const ClientOptions& options,
                 SaveHistory& history, std::function<bool()> is_told_to_stop);

  // Restores the checkpoint that the job goes on from, if any. Call it before declaring anything.
  // Only rank 0 gets the whole position, and the others just its steps.
  Position start();
  // Saves if that is due. If any worker has been asked to stop, it saves and throws Stopped.
  void after_step(ModelRunner& runner, const Position& position);
  // Returns whether after_step() might save once the job has taken that many steps.
  bool may_save_after(std::uint64_t step) const;
  // Returns once the last step is on the disk.
  void finish(ModelRunner& runner, const Position& position);
  // Call this now and then during a long wait between steps. It too may save and throw Stopped.
  void while_idle(ModelRunner& runner, const Position& position);

  // Whether rank 0's last save is still on its way to the disk.
  bool is_saving() const { return pending_.has_value(); }

 private:
  enum class Occasion : std::uint8_t { kDue, kStop, kEnd };
  struct Vote {
    bool stops = false;
    bool saves = false;
    std::uint64_t steps_to_next = 1;
    // These are copied from the history, for whoever is rank 0 next.
    std::optional<std::uint64_t> newest_step{};
    std::uint64_t failures = 0;
    double seconds_since = 0;
  };

  Position restore(const Progress& progress);
  bool is_due(std::uint64_t step) const { return wanted_.steps != 0 && step % wanted_.steps == 0; }
  bool is_overdue(const Position& position) const;
  Vote vote(const Position& position);
  // Training goes on if a save fails for want of a disk, unless it is the last.
  void save(ModelRunner& runner, const Position& position, Occasion occasion);
  void start_save(ModelRunner& runner, const Position& position, const Progress& progress);
  void await_save(const Progress& progress);

  const Settings& settings_;
  const CheckpointSettings& wanted_;
  Client& client_;
  const ClientOptions& options_;
  std::function<bool()> is_told_to_stop_;

  Duration vote_interval_;
  std::uint64_t next_vote_ = 0;
  std::uint64_t steps_between_votes_ = 1;
  Clock::time_point last_vote_;

  // The last step that is known to need no more saving.
  std::optional<std::uint64_t> safe_step_;

  SaveHistory& history_;
  Clock::time_point counted_until_ = Clock::now();
  // Only rank 0 has a save under way.
  std::optional<SaveTicket> pending_;
};

}  // namespace hotrow::train
