#include "runtime/engine.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <thread>
#include <utility>

namespace gpusim {
namespace {

std::mutex mutex;
std::atomic<int> contenders;
thread_local int depth;

void acquire() {
  ++contenders;
  mutex.lock();
  --contenders;
}

std::chrono::milliseconds deferral() { return std::chrono::milliseconds(config().defer_ms); }

}  // namespace

Lock::Lock() {
  if (depth++ == 0) acquire();
}

Lock::~Lock() {
  if (--depth == 0) mutex.unlock();
}

Unlock::Unlock() : depth_(std::exchange(depth, 0)) { mutex.unlock(); }

Unlock::~Unlock() {
  acquire();
  depth = depth_;
}

// Never destroyed: programs call the runtime from their static destructors.
Engine& engine() {
  static auto* instance = new Engine;
  return *instance;
}

void Engine::start_worker() {
  started_ = true;
  sigset_t blocked;
  sigset_t previous;  // the program's signals are not for the worker
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  std::thread([this] { work(); }).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  std::atexit([] {
    const Lock lock;
    engine().exiting_ = true;
  });
  // As with the real runtime, a forked child cannot use CUDA.
  pthread_atfork(
      acquire, [] { mutex.unlock(); },
      [] {
        engine().sticky_error = cudaErrorInitializationError;
        contenders = 0;
        mutex.unlock();
      });
}

TaskPtr Engine::submit(Operation operation, int device, const std::vector<TaskPtr>& prerequisites) {
  if (!started_) start_worker();
  const auto task = std::make_shared<Task>(std::move(operation), device, ++submitted_, region);
  for (const TaskPtr& before : prerequisites) {
    if (!before || before->done) continue;
    task->prerequisites.push_back(before);
    before->dependents.push_back(task);
  }
  task->unfinished_prerequisites = task->prerequisites.size();

  if (unfinished_.size() > 2 * pending_)
    std::erase_if(unfinished_, [](const TaskPtr& t) { return t->done.load(); });
  unfinished_.push_back(task);
  last_call_ = last_progress_ = Clock::now();
  const bool was_idle = pending_++ == 0;
  if (was_idle) deferring_since_ = last_call_;
  if (task->prerequisites.empty()) task->operation.step ? ready_.push_back(task) : finish(task);
  if (was_idle && pending_ != 0) wake_.notify_one();
  return task;
}

void Engine::demand(const TaskPtr& task) {
  if (!task || task->done || task->needed) return;
  lazy_ = random_.one_in(2);
  for (std::vector<Task*> stack{task.get()}; !stack.empty();) {
    Task& next = *stack.back();
    stack.pop_back();
    if (next.done || std::exchange(next.needed, true)) continue;
    ++needed_;
    for (const TaskPtr& before : next.prerequisites) stack.push_back(before.get());
  }
  wake_.notify_one();
}

void Engine::wait(const TaskPtr& task) {
  if (!task || task->done) return;
  demand(task);
  const Unlock unlock;
  task->done.wait(false);
}

std::vector<TaskPtr> Engine::pending_on(int device) const {
  std::vector<TaskPtr> tasks;
  for (const TaskPtr& task : unfinished_)
    if (!task->done && task->device == device) tasks.push_back(task);
  return tasks;
}

// Work nobody waits for still runs eventually, as the host may be polling memory for its result.
bool Engine::should_run() const {
  if (ready_.empty()) return false;
  const auto now = Clock::now();
  return needed_ != 0 || (!exiting_ && (now - last_call_ >= deferral() ||
                                        now - deferring_since_ >= 20 * deferral()));
}

void Engine::work() {
  const Lock lock;
  std::unique_lock sleeper(mutex, std::adopt_lock);
  for (;;) {
    if (contenders != 0) {
      const Unlock unlock;
      while (contenders != 0) std::this_thread::yield();
    }
    if (ready_.empty())
      wake_.wait(sleeper);
    else if (!should_run())
      wake_.wait_for(sleeper, deferral() / 2 + std::chrono::milliseconds(1));
    else
      advance(choose());
    if (stalls_ > 8 * ready_.size() && !ready_.empty())
      wake_.wait_for(sleeper, std::chrono::microseconds(100));
  }
}

// Mostly takes the newest task: the order furthest from the one in which the program issued them.
TaskPtr Engine::choose() {
  if (stalls_ != 0) return ready_[random_.below(ready_.size())];
  if (current_ && !random_.one_in(16)) return current_;
  std::vector<TaskPtr> candidates;
  for (const TaskPtr& task : ready_)
    if (task->needed || needed_ == 0 || !lazy_ || ++task->times_passed_over > 1000)
      candidates.push_back(task);
  if (random_.one_in(4)) return candidates[random_.below(candidates.size())];
  return *std::ranges::max_element(candidates, {},
                                   [](const TaskPtr& task) { return task->sequence; });
}

void Engine::advance(const TaskPtr& task) {
  current_ = task;
  Step step = Step::kWaiting;
  try {
    step = task->operation.step(*task);
  } catch (const DeviceError& error) {
    return fail(error.code, error.message);
  }
  if (step == Step::kDone) finish(task);
  if (step != Step::kWaiting) {
    stalls_ = 0;
    last_progress_ = Clock::now();
  } else if (++stalls_,
             Clock::now() - last_progress_ > std::chrono::seconds(config().hang_seconds)) {
    std::string message =
        format("hang: no progress for %lu s (see --hang-seconds)", config().hang_seconds);
    for (const TaskPtr& stuck : ready_)
      message += format("\n  device %d: ", stuck->device) + stuck->operation.name + stuck->status;
    for (const TaskPtr& marker : unfinished_)
      if (!marker->done && !marker->operation.step && !marker->operation.name.empty())
        message += format("\n  the host waits for all of device %d: ", marker->device) +
                   marker->operation.name;
    fail(cudaErrorLaunchTimeout, message);
  }
}

// Also finishes the markers that this unblocks, and after an error everything it unblocks.
void Engine::finish(const TaskPtr& finished) {
  const auto now = Clock::now();
  std::vector<TaskPtr> tasks{finished};
  std::erase(ready_, finished);
  current_ = nullptr;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const TaskPtr task = tasks[i];
    for (const TaskPtr& next : std::exchange(task->dependents, {}))
      if (--next->unfinished_prerequisites == 0)
        (next->operation.step && sticky_error == cudaSuccess ? ready_ : tasks).push_back(next);
    task->prerequisites.clear();
    task->finished_at = now;
    --pending_;
    if (task->needed && --needed_ == 0) last_call_ = deferring_since_ = now;
    task->done = true;
    task->done.notify_all();
  }
  for (const TaskPtr& task : tasks) task->operation = {};
}

void Engine::fail(cudaError_t code, const std::string& message) {
  report(message);
  sticky_error = code;
  stalls_ = 0;
  while (!ready_.empty()) finish(TaskPtr(ready_.back()));
}

}  // namespace gpusim
