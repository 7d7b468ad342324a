#include "host/base/log.h"
#include "host/base/mutex.h"
#include "host/base/require.h"
#include "host/tasks/dispatcher.h"
#include "host/tasks/worker_state.h"

namespace hotrow {
namespace {

// Passes tasks from the heartbeat's thread to the one that runs them, and their outcomes back.
class TaskWorker {
 public:
  TaskWorker(const CoordinatorOptions& options, const Functions& functions)
      : state_(functions),
        peer_("the coordinator at " + options.address),
        contact_deadline_(options.patience),
        heartbeat_(tasks::heartbeat_options(options), peer_,
                   {[this] { return compose(); }, [this](const std::string& reply) { hear(reply); },
                    [this](const Error& error) { note_failure(error); }}) {}

  void run(const std::stop_token& stop) {
    const std::stop_callback leave(stop, [this] {
      const Lock lock(mutex_);
      beat_.is_leaving = true;
      changed_.notify_one();
    });
    while (const std::optional<protocol::TaskAssignment> task = next_task()) {
      protocol::Outcome outcome = attempt(*task);
      const Lock lock(mutex_);
      beat_.outcome = std::move(outcome);
      heartbeat_.hurry();
    }
  }

 private:
  protocol::Outcome attempt(const protocol::TaskAssignment& task) {
    try {
      std::string result = state_.call(task.function, task.argument);
      require(result.size() <= tasks::kMaxTaskBytes, "its result can have {} bytes, not {}",
              tasks::kMaxTaskBytes, result.size());
      return {std::move(result)};
    } catch (const std::exception& error) {
      return {error.what(), code_of(error)};
    }
  }

  std::optional<protocol::TaskAssignment> next_task() {
    Lock lock(mutex_);
    while (!task_ && !has_closed_) {
      // A leaving worker waits to deliver its last result, while there is a coordinator to take it.
      if (beat_.is_leaving && (!beat_.outcome || failure_)) break;
      transport::check_contact(peer_, failure_, contact_deadline_);
      changed_.wait_until(lock, next_wake_time(contact_deadline_));
      lock.released(check_interruption);
    }
    return std::exchange(task_, {});
  }

  std::string compose() {
    const Lock lock(mutex_);
    is_reporting_ = beat_.outcome.has_value();
    return protocol::encode(beat_);
  }

  void hear(const std::string& bytes) {
    auto [task, has_closed] = protocol::decode<protocol::CoordinatorReply>(bytes);
    const Lock lock(mutex_);
    if (is_reporting_) beat_ = {.name = beat_.name, .is_leaving = beat_.is_leaving};
    if (task) {
      beat_.ticket = task->ticket;
      task_ = std::move(task);
    }
    has_closed_ |= has_closed;
    failure_.reset();
    contact_deadline_ = Deadline(contact_deadline_.timeout());
    changed_.notify_one();
  }

  void note_failure(const Error& error) {
    const Lock lock(mutex_);
    if (!failure_ && !has_closed_ && !beat_.is_leaving) log_info("waiting for " + peer_);
    failure_ = error;
    changed_.notify_one();
  }

  tasks::WorkerState state_;
  std::string peer_;

  Mutex mutex_;
  std::condition_variable changed_;
  protocol::TaskBeat beat_ HOTROW_GUARDED_BY(mutex_){transport::own_name()};
  bool is_reporting_ HOTROW_GUARDED_BY(mutex_) = false;
  std::optional<protocol::TaskAssignment> task_ HOTROW_GUARDED_BY(mutex_);
  bool has_closed_ HOTROW_GUARDED_BY(mutex_) = false;
  std::optional<Error> failure_ HOTROW_GUARDED_BY(mutex_);
  Deadline contact_deadline_ HOTROW_GUARDED_BY(mutex_);

  transport::HeartbeatClient heartbeat_;
};

}  // namespace

void work_for(const CoordinatorOptions& coordinator, const Functions& functions,
              const std::stop_token& stop) {
  TaskWorker(coordinator, functions).run(stop);
}

}  // namespace hotrow
