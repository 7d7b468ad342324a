#include "host/job/group_worker.h"

#include <fmt/format.h>

#include "host/base/log.h"

namespace hotrow::job {
namespace {

constexpr Duration kFirstRetryPause{100};
constexpr int kMaxDoublings = 6;

class GroupMember {
 public:
  GroupMember(Work& work, Membership& membership, const GroupOptions& options)
      : work_(work), membership_(membership), options_(options) {}

  void run() {
    while (const std::optional<protocol::RankAssignment> assignment =
               membership_.next_assignment(has_unsaved_state_)) {
      if (assignment->world_size < std::exchange(world_size_, assignment->world_size))
        failures_ = 0;
      if (!assignment->loss.empty() && std::exchange(has_state_, false)) note_setback(*assignment);
      const std::uint64_t before = steps();
      try {
        take(*assignment);
      } catch (const Regroup&) {
        failures_ = 0;
        log_info("making room for new workers");
      } catch (const Stopped&) {
        failures_ = 0;
        has_unsaved_state_ = false;
        if (membership_.is_stopping()) return membership_.end_job({"", ErrorCode::kCancelled});
      } catch (const Error& error) {
        if (!blames_peer(error.code())) throw;
        const bool has_gained = assignment->loss.empty()
                                    ? steps() > before
                                    : has_state_ && steps() > work_.resumed_steps();
        note_failure(error, has_gained || membership_.has_newcomers());
      }
    }
  }

 private:
  void take(const protocol::RankAssignment& assignment) {
    ClientOptions client = options_.client;
    client.servers = assignment.servers;
    client.rank = static_cast<int>(assignment.rank);
    client.world_size = static_cast<int>(assignment.world_size);
    client.generation = assignment.generation;
    client.cancel = membership_.watch(assignment.generation);
    log_info(fmt::format("taking rank {} of {}", assignment.rank, assignment.world_size));
    const auto is_told_to_stop = [&] {
      return options_.is_terminated() || membership_.is_stopping();
    };
    const auto on_ready = [&] {
      membership_.hold(assignment.generation);
      has_state_ = true;
      has_unsaved_state_ = options_.can_save;
    };
    std::string result = work_.run({client, is_told_to_stop, assignment.loss, on_ready,
                                    [&] { return membership_.has_newcomers(); }});
    if (assignment.rank == 0) membership_.end_job({std::move(result)});
    // The others may yet have to finish without rank 0.
    membership_.await_end_of(assignment.generation);
  }

  std::uint64_t steps() const { return work_.steps(); }

  // A server that dies at one step each time would otherwise be restarted for ever.
  void note_setback(const protocol::RankAssignment& assignment) {
    has_unsaved_state_ = false;
    if (steps() > furthest_) setbacks_ = 0;
    furthest_ = std::max(furthest_, steps());
    if (setbacks_++ == options_.attempts) {
      throw Unavailable(fmt::format("{}, and the job has not got past step {} in {} attempts",
                                    assignment.loss, furthest_, options_.attempts));
    }
    if (assignment.rank == 0 && steps() != 0)
      log_warning(assignment.loss + ", so the job has to return to a checkpoint");
  }

  void note_failure(const Error& error, bool is_excused) {
    failures_ = is_excused ? 0 : failures_ + 1;
    if (failures_ >= options_.attempts) {
      throw_error(error.code() == ErrorCode::kTimeout ? error.code() : ErrorCode::kUnavailable,
                  fmt::format("the job has not got past step {} in {} attempts: {}", steps(),
                              failures_, error.what()));
    }
    // In these cases the chief or rank 0 has already logged the reason.
    if (error.code() == ErrorCode::kCancelled || membership_.has_newcomers())
      return log_debug(error.what());
    log_warning(fmt::format("interrupted after step {}: {}", steps(), error.what()));
    if (failures_ != 0)
      std::this_thread::sleep_for(kFirstRetryPause * (1 << std::min(failures_ - 1, kMaxDoublings)));
  }

  Work& work_;
  Membership& membership_;
  const GroupOptions& options_;
  std::uint32_t world_size_ = 0;
  bool has_state_ = false;
  bool has_unsaved_state_ = false;
  // The number of generations in a row that made no progress.
  int failures_ = 0;
  // The furthest step reached, and how often the job has returned to a checkpoint since then.
  std::uint64_t furthest_ = 0;
  int setbacks_ = 0;
};

}  // namespace

void work_in_group(Work& work, Membership& membership, const GroupOptions& options) {
  GroupMember(work, membership, options).run();
}

}  // namespace hotrow::job
