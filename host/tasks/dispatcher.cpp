#include "host/tasks/dispatcher.h"

#include <algorithm>

#include "host/base/log.h"
#include "host/base/random.h"
#include "host/base/require.h"

namespace hotrow::tasks {
namespace {

constexpr std::size_t kMaxQueued = 262'144;
constexpr Duration kShortestRest{100};
constexpr int kMaxRestDoublings = 6;
// A task is kept this long for the worker that has its affinity.
constexpr Duration kAffinityWait{1000};

}  // namespace

transport::HeartbeatOptions heartbeat_options(const CoordinatorOptions& options) {
  for (const Duration wait : {options.timeout, options.patience, options.task_timeout}) {
    require(wait > Duration(0) && wait <= kMaxTimeout,
            "a coordinator's timeouts must be positive and at most a year, not {}", describe(wait));
  }
  require(options.attempts >= 1, "a task needs at least 1 attempt, not {}", options.attempts);
  return {options.address,
          {protocol::kCoordinatorService, transport::token_or_default(options.token)},
          options.timeout};
}

Dispatcher::Dispatcher(const CoordinatorOptions& options)
    : options_(options),
      // Tickets start at random, so that a result for an earlier coordinator matches none of them.
      last_ticket_(unpredictable_bits() / 2),
      heartbeats_(
          heartbeat_options(options),
          {[this](transport::ConnectionId peer, const std::string& beat)
               HOTROW_REQUIRES(heartbeats_.mutex()) {
                 return protocol::encode(hear(peer, protocol::decode<protocol::TaskBeat>(beat)));
               },
           [this](transport::ConnectionId peer, const std::string& why)
               HOTROW_REQUIRES(heartbeats_.mutex()) { lose(peer, why); }}) {}

std::size_t Dispatcher::worker_count() {
  const Lock lock(heartbeats_.mutex());
  return runners_.size();
}

protocol::CoordinatorReply Dispatcher::hear(transport::ConnectionId peer,
                                            const protocol::TaskBeat& beat) {
  Runner& runner = runners_.try_emplace(peer, Runner{beat.name}).first->second;
  if (beat.outcome && runner.task != nullptr && beat.ticket == runner.ticket)
    finish(peer, runner, *beat.outcome);
  const bool is_free = beat.ticket == 0 || beat.outcome;
  runner.is_willing = !beat.is_leaving && (is_free || runner.task != nullptr);
  if (!runner.is_willing || runner.task != nullptr) return {.has_closed = has_closed_};
  runner.task = take_task_for(peer, false);
  if (runner.task == nullptr) runner.task = take_task_for(peer, true);
  if (runner.task == nullptr) return {.has_closed = has_closed_};
  if (const std::optional<std::uint32_t> affinity = runner.task->affinity) {
    for (auto& [id, other] : runners_) other.affinities.erase(*affinity);
    runner.affinities.insert(*affinity);
  }
  runner.ticket = ++last_ticket_;
  runner.started = Clock::now();
  return {protocol::TaskAssignment{runner.ticket, runner.task->function, runner.task->argument}};
}

// An affinity moves only to a worker with nothing else to do, and only if that evens them out or
// the task has waited too long.
bool Dispatcher::is_kept_for_another(const TaskRecord& task, const Runner& runner,
                                     bool has_none_of_its_own) {
  if (!task.affinity || !task.failed_on.empty()) return false;
  const auto holder = std::ranges::find_if(
      runners_, [&](const auto& each) { return each.second.affinities.contains(*task.affinity); });
  if (holder == runners_.end() || &holder->second == &runner || !holder->second.is_willing)
    return false;
  return !has_none_of_its_own || (holder->second.affinities.size() < runner.affinities.size() + 2 &&
                                  Clock::now() - task.queued < kAffinityWait);
}

// Takes the first task for which no other worker is a better choice.
Dispatcher::TaskPtr Dispatcher::take_task_for(transport::ConnectionId peer,
                                              bool has_none_of_its_own) {
  const Clock::time_point now = Clock::now();
  for (auto task = queue_.begin(); task != queue_.end(); ++task) {
    if (is_kept_for_another(**task, runners_.at(peer), has_none_of_its_own)) continue;
    const auto drawbacks = [&](transport::ConnectionId id) HOTROW_REQUIRES(heartbeats_.mutex()) {
      const Runner& runner = runners_.at(id);
      const std::vector<transport::ConnectionId>& failed_on = (*task)->failed_on;
      return std::tuple(!runner.is_willing, std::ranges::count(failed_on, id),
                        now < runner.rests_until, failed_on.empty() ? 0 : runner.failures_in_a_row);
    };
    const auto is_better = [&](const auto& other) HOTROW_REQUIRES(heartbeats_.mutex()) {
      return drawbacks(other.first) < drawbacks(peer);
    };
    if (std::ranges::none_of(runners_, is_better)) {
      TaskPtr taken = std::move(*task);
      queue_.erase(task);
      return taken;
    }
    if ((*task)->failed_on.empty()) break;  // The tasks that follow have not failed either.
  }
  return nullptr;
}

void Dispatcher::lose(transport::ConnectionId peer, const std::string& why) {
  auto runner = runners_.extract(peer);
  if (runner && runner.mapped().task != nullptr)
    finish(peer, runner.mapped(), {"it " + why, ErrorCode::kUnavailable});
}

void Dispatcher::finish(transport::ConnectionId peer, Runner& runner, protocol::Outcome outcome) {
  const TaskPtr task = std::exchange(runner.task, nullptr);
  if (!outcome.error) {
    runner.failures_in_a_row = 0;
    task->argument = {};
    task->outcome = std::move(outcome);
    return;
  }
  const int attempt = static_cast<int>(task->failed_on.size()) + 1;
  const bool is_transient = blames_peer(*outcome.error);
  outcome.text = fmt::format(
      "task '{}' failed on the worker on {}{}: {}", task->function, runner.name,
      is_transient ? fmt::format(", in attempt {} of {}", attempt, options_.attempts) : "",
      outcome.text);
  if (!is_transient || attempt >= options_.attempts || failure_)
    return fail(*task, std::move(outcome));
  log_warning(outcome.text);
  task->failed_on.push_back(peer);
  queue_.push_front(task);
  const Clock::time_point now = Clock::now();
  const auto wasted =
      std::min<Clock::duration>(now - runner.started + kShortestRest, options_.timeout);
  runner.rests_until =
      now + wasted * (1 << std::min(runner.failures_in_a_row++, kMaxRestDoublings));
}

void Dispatcher::fail(TaskRecord& task, protocol::Outcome error) {
  if (!failure_) failure_ = error;
  cancel_queued("since " + error.text);
  task.outcome = std::move(error);
}

void Dispatcher::cancel_queued(const std::string& why) {
  for (const TaskPtr& task : std::exchange(queue_, {})) {
    task->outcome = {fmt::format("task '{}' was cancelled, {}", task->function, why),
                     ErrorCode::kCancelled};
  }
}

void Dispatcher::enforce_deadlines() {
  for (auto& [peer, runner] : runners_) {
    if (runner.task == nullptr || Clock::now() - runner.started < options_.task_timeout) continue;
    const TaskPtr task = std::exchange(runner.task, nullptr);
    fail(*task, {fmt::format("task '{}' did not finish on the worker on {} within {}",
                             task->function, runner.name, describe(options_.task_timeout)),
                 ErrorCode::kTimeout});
  }
  // Workers that are busy with a task that was given up on do not count as running.
  if (queue_.empty() || is_any_running()) return contact_deadline_.reset();
  if (!contact_deadline_) contact_deadline_.emplace(options_.patience);
  if (!contact_deadline_->passed()) return;
  const TaskPtr first = queue_.front();
  fail(*first, {fmt::format("no worker took a task from the coordinator at {} within {}", address(),
                            describe(options_.patience)),
                ErrorCode::kTimeout});
  contact_deadline_.reset();
}

void Dispatcher::wait(Lock<Mutex>& lock) {
  heartbeats_.wait(lock);
  enforce_deadlines();
  lock.released(check_interruption);
}

bool Dispatcher::is_any_running() const {
  return std::ranges::any_of(runners_,
                             [](const auto& each) { return each.second.task != nullptr; });
}

void Dispatcher::throw_if_failed(Lock<Mutex>& lock) {
  while (failure_ && is_any_running()) wait(lock);
  if (const std::optional<protocol::Outcome> failure = std::exchange(failure_, {}))
    throw_error(failure->error.value_or(ErrorCode::kInternal), failure->text);
}

std::shared_ptr<const TaskRecord> Dispatcher::schedule(TaskRecord task) {
  require(task.function.size() + task.argument.size() <= kMaxTaskBytes,
          "a task's argument can have {} bytes, not {}", kMaxTaskBytes, task.argument.size());
  Lock lock(heartbeats_.mutex());
  while (queue_.size() >= kMaxQueued) wait(lock);
  throw_if_failed(lock);
  task.queued = Clock::now();
  return queue_.emplace_back(std::make_shared<TaskRecord>(std::move(task)));
}

std::optional<protocol::Outcome> Dispatcher::await(const TaskRecord& task,
                                                   const Deadline& deadline) {
  Lock lock(heartbeats_.mutex());
  for (enforce_deadlines(); !task.outcome && !deadline.passed();) wait(lock);
  return task.outcome;
}

bool Dispatcher::join(const Deadline& deadline) {
  Lock lock(heartbeats_.mutex());
  if (deadline.passed()) heartbeats_.drop_silent_peers();
  for (enforce_deadlines(); !queue_.empty() || is_any_running(); wait(lock)) {
    if (deadline.passed()) return false;
  }
  throw_if_failed(lock);
  return true;
}

void Dispatcher::cancel() {
  const Lock lock(heartbeats_.mutex());
  for (auto& [peer, runner] : runners_) {
    if (runner.task != nullptr) queue_.push_back(std::exchange(runner.task, nullptr));
    runner.rests_until = {};
  }
  cancel_queued("by its coordinator");
  failure_.reset();
}

void Dispatcher::close() {
  cancel();
  {
    Lock lock(heartbeats_.mutex());
    has_closed_ = true;
    heartbeats_.await_departures(lock);
  }
  heartbeats_.stop_listening();
}

}  // namespace hotrow::tasks
