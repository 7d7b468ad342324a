// The Dispatcher holds a Coordinator's queue of tasks and its rules for failures. Thread-safe.

#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "host/protocol/cluster_messages.h"
#include "hotrow/coordinator.h"
#include "transport/heartbeat_server.h"

namespace hotrow::tasks {

// One scheduled task. Only its dispatcher may read or change it.
struct TaskRecord {
  std::string function;
  std::string argument;
  std::optional<std::uint32_t> affinity{};
  Clock::time_point queued{};
  std::vector<transport::ConnectionId> failed_on{};
  std::optional<protocol::Outcome> outcome{};
};

// Throws InvalidArgument for options that make no sense.
transport::HeartbeatOptions heartbeat_options(const CoordinatorOptions& options);
inline constexpr std::size_t kMaxTaskBytes = std::size_t{32} << 20;

class Dispatcher {
 public:
  explicit Dispatcher(const CoordinatorOptions& options);

  std::string address() const { return heartbeats_.address(); }
  std::size_t worker_count();

  std::shared_ptr<const TaskRecord> schedule(TaskRecord task);
  // Returns the task's outcome, or nothing if the deadline passes first.
  std::optional<protocol::Outcome> await(const TaskRecord& task, const Deadline& deadline);
  // Returns whether all tasks ended before the deadline.
  bool join(const Deadline& deadline);
  void cancel();
  void close();

 private:
  using TaskPtr = std::shared_ptr<TaskRecord>;
  struct Runner {
    std::string name;
    // This is null while the worker is idle.
    TaskPtr task{};
    std::uint64_t ticket = 0;
    Clock::time_point started{};
    // Whether the worker could take a task once it has finished `task`.
    bool is_willing = true;
    // After each failure in a row, as with an unreachable server, others go first for longer.
    int failures_in_a_row = 0;
    Clock::time_point rests_until{};
    // The affinities of which this worker ran the last task.
    std::set<std::uint32_t> affinities{};
  };

  protocol::CoordinatorReply hear(transport::ConnectionId peer, const protocol::TaskBeat& beat)
      HOTROW_REQUIRES(heartbeats_.mutex());
  void lose(transport::ConnectionId peer, const std::string& why)
      HOTROW_REQUIRES(heartbeats_.mutex());
  TaskPtr take_task_for(transport::ConnectionId peer, bool has_none_of_its_own)
      HOTROW_REQUIRES(heartbeats_.mutex());
  bool is_kept_for_another(const TaskRecord& task, const Runner& runner, bool has_none_of_its_own)
      HOTROW_REQUIRES(heartbeats_.mutex());
  void finish(transport::ConnectionId peer, Runner& runner, protocol::Outcome outcome)
      HOTROW_REQUIRES(heartbeats_.mutex());
  void fail(TaskRecord& task, protocol::Outcome error) HOTROW_REQUIRES(heartbeats_.mutex());
  void cancel_queued(const std::string& why) HOTROW_REQUIRES(heartbeats_.mutex());
  void enforce_deadlines() HOTROW_REQUIRES(heartbeats_.mutex());
  void wait(Lock<Mutex>& lock) HOTROW_REQUIRES(heartbeats_.mutex());
  bool is_any_running() const HOTROW_REQUIRES(heartbeats_.mutex());
  void throw_if_failed(Lock<Mutex>& lock) HOTROW_REQUIRES(heartbeats_.mutex());

  CoordinatorOptions options_;
  std::deque<TaskPtr> queue_ HOTROW_GUARDED_BY(heartbeats_.mutex());
  std::map<transport::ConnectionId, Runner> runners_ HOTROW_GUARDED_BY(heartbeats_.mutex());
  std::uint64_t last_ticket_;
  // The first failure is kept here until it has been thrown to a caller.
  std::optional<protocol::Outcome> failure_ HOTROW_GUARDED_BY(heartbeats_.mutex());
  // This deadline runs while tasks are queued and no worker is running one.
  std::optional<Deadline> contact_deadline_ HOTROW_GUARDED_BY(heartbeats_.mutex());
  bool has_closed_ HOTROW_GUARDED_BY(heartbeats_.mutex()) = false;

  transport::HeartbeatServer heartbeats_;
};

}  // namespace hotrow::tasks
