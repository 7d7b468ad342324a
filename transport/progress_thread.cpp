#include "transport/progress_thread.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <span>
#include <utility>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/linger.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "transport/socket/socket.h"
#include "transport/ucx/ucx_worker.h"

namespace hotrow::transport {
namespace {

// A transport that raises no events has to be polled, here for longer than a training step takes.
constexpr Duration kLingerWithoutEvents{200};
constexpr Duration kDrainTimeout{2000};
// Not every transport signals the progress of a transfer, so sleep only briefly during one.
constexpr Duration kBriefSleep{1};
constexpr Duration kIdleSleep{1000};
constexpr Duration kTrimInterval{500};
constexpr std::size_t kEventsPerStep = 64;
// UCX does not recover from running out of descriptors, so it is used only with this many to spare.
constexpr int kDescriptorsToConnect = 16;
constexpr int kDescriptorsToStart = 32;

// This is set while a thread holds the turn of any progress thread.
thread_local bool is_acting = false;

void run_guarded(const std::function<void()>& task) {
  try {
    task();
  } catch (const std::exception& error) {
    log_error(std::string("in the transport's thread: ") + error.what());
  }
}

}  // namespace

GpuPayloads gpu_payloads_wanted() {
  const std::string wanted = environment("HOTROW_GPU_PAYLOADS");
  if (wanted == "direct") return GpuPayloads::kWherePossible;
  if (wanted == "staged") return GpuPayloads::kNever;
  require(wanted.empty() || wanted == "auto",
          "HOTROW_GPU_PAYLOADS must be auto, direct or staged, not '{}'", wanted);
  return GpuPayloads::kWhereFast;
}

bool shared_memory_wanted() {
  const std::string wanted = environment("HOTROW_SHARED_MEMORY");
  require(wanted.empty() || wanted == "on" || wanted == "off",
          "HOTROW_SHARED_MEMORY must be on or off, not '{}'", wanted);
  return wanted != "off";
}

// UCX has one thread and one set of events for a whole process. A forked child lacks the thread and
// shares the set, so using it would disturb the parent.
class ProgressThread::ProcessClaim {
 public:
  ProcessClaim() {
    require(claims_ == 0 || owner_ == getpid(),
            "this process was forked from one that had connections open, so it cannot make any; "
            "start it afresh instead, as Python's 'spawn' method does");
    owner_ = getpid();
    ++claims_;
  }
  ProcessClaim(const ProcessClaim&) = delete;
  ProcessClaim& operator=(const ProcessClaim&) = delete;
  ~ProcessClaim() { --claims_; }

 private:
  static inline std::atomic<pid_t> owner_ = 0;
  static inline std::atomic<int> claims_ = 0;
};

ProgressThread::Watch::Watch(ProgressThread& progress, int descriptor,
                             std::function<void()> on_ready)
    : progress_(progress), descriptor_(descriptor), on_ready_(std::move(on_ready)) {
  set(kInput);
}

ProgressThread::Watch::~Watch() { change_to(kNothing); }

void ProgressThread::Watch::set(Interest interest) {
  if (!change_to(interest)) throw InternalError("cannot watch a socket: " + system_error_text());
}

bool ProgressThread::Watch::change_to(Interest interest) {
  if (interest == interest_) return true;
  int operation = interest_ == kNothing ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (interest == kNothing) operation = EPOLL_CTL_DEL;
  epoll_event event{interest == kInputAndRoom ? EPOLLIN | EPOLLOUT : +EPOLLIN, {.fd = descriptor_}};
  progress_.watches_.erase(descriptor_);
  if (epoll_ctl(progress_.events_.get(), operation, descriptor_, &event) != 0) return false;
  interest_ = interest;
  if (interest != kNothing) progress_.watches_.emplace(descriptor_, this);
  return true;
}

ProgressThread::ProgressThread(ProgressOptions options)
    : options_(std::move(options)),
      claim_(std::make_unique<ProcessClaim>()),
      events_(epoll_create1(EPOLL_CLOEXEC)),
      wake_up_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!events_.is_open() || !wake_up_.is_open())
    throw InternalError("cannot make a descriptor for events: " + system_error_text());
  thread_ = start_thread([this](const std::stop_token& stop) { drive(stop); });
  // UCX starts on that thread, so its CUDA transports then find the right device current.
  if (options_.on_thread_start) run(options_.on_thread_start);
}

ProgressThread::~ProgressThread() = default;

Buffer ProgressThread::landing_buffer(std::size_t bytes, bool prefers_gpu) const {
  if (bytes > options_.largest_payload) return Buffer::dropped(bytes);
  if (prefers_gpu && options_.gpu_pool) {
    try {
      return options_.gpu_pool->acquire(bytes);
    } catch (const OutOfMemory& error) {
      // Whoever handles the message can answer with an error; the transport could only hang up.
      log_debug(error.what());
    }
  }
  return options_.host_pool.acquire(bytes);
}

UcxWorker& ProgressThread::ucx_worker(const UcxScope& scope) {
  require_spare_descriptors(kDescriptorsToConnect);
  for (const auto& each : ucx_workers_) {
    if (each->takes_channels_in(scope)) return *each;
  }
  require_spare_descriptors(kDescriptorsToStart);
  return *ucx_workers_.emplace_back(std::make_unique<UcxWorker>(scope));
}

void ProgressThread::post(std::function<void()> task) {
  const Lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) eventfd_write(wake_up_.get(), 1);
}

void ProgressThread::post_or_run(std::function<void()> task) {
  std::unique_lock turn(turn_, std::defer_lock);
  const auto is_first_in_line = [&] {
    const Lock lock(mutex_);
    return tasks_.empty();
  };
  // UCX may be called only from the thread that started it.
  if (is_acting || !turn.try_lock() || !ucx_workers_.empty() || !is_first_in_line())
    return post(std::move(task));
  const std::size_t timers = timers_.size();
  is_acting = true;
  run_guarded(std::exchange(task, nullptr));
  is_acting = false;
  if (timers_.size() != timers) eventfd_write(wake_up_.get(), 1);
}

void ProgressThread::run(const std::function<void()>& task) {
  // The caller alone owns the exception. A future would share it with the progress thread.
  std::exception_ptr error;
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  post([&task, &error, done] {
    try {
      task();
    } catch (...) {
      error = std::current_exception();
    }
    done->set_value();
  });
  finished.wait();
  if (error) std::rethrow_exception(error);
}

void ProgressThread::run_after(Duration delay, std::function<void()> task) {
  timers_.emplace(Clock::now() + delay, std::move(task));
}

void ProgressThread::drive(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(wake_up_.get(), 1); });
  std::unique_lock turn(turn_);
  is_acting = true;
  Deadline next_trim(kTrimInterval);
  Clock::time_point last_event = Clock::now();
  while (!stop.stop_requested()) {
    // Trimming is not on a timer, which would count as an event and make the thread linger.
    if (next_trim.passed()) {
      run_guarded([this] { trim_stale_pools(); });
      next_trim = Deadline(kTrimInterval);
    }
    const bool polls = std::ranges::any_of(ucx_workers_, &UcxWorker::needs_polling);
    if (step()) {
      last_event = Clock::now();
    } else if (Clock::now() - last_event < (polls ? kLingerWithoutEvents : kLinger)) {
      turn.unlock();
      std::this_thread::yield();
      turn.lock();
    } else {
      sleep_until_event(turn);
    }
  }
  const Deadline deadline(kDrainTimeout);
  while ((step() || std::ranges::any_of(ucx_workers_, &UcxWorker::is_busy)) && !deadline.passed())
    std::this_thread::yield();
  ucx_workers_.clear();
}

void ProgressThread::trim_stale_pools() const {
  options_.host_pool.trim_if_stale();
  for (const BufferPool& pool : options_.other_pools) pool.trim_if_stale();
}

bool ProgressThread::run_tasks() {
  std::vector<std::function<void()>> tasks;
  {
    const Lock lock(mutex_);
    tasks.swap(tasks_);
  }
  while (!timers_.empty() && timers_.begin()->first <= Clock::now())
    tasks.push_back(std::move(timers_.extract(timers_.begin()).mapped()));
  for (const auto& task : tasks) run_guarded(task);
  return !tasks.empty();
}

bool ProgressThread::step() {
  bool progressed = run_tasks();
  std::array<epoll_event, kEventsPerStep> events{};
  const int ready = std::max(0, epoll_wait(events_.get(), events.data(), kEventsPerStep, 0));
  // UCX goes before the sockets, so that a peer's messages are delivered before its hanging up.
  for (const auto& each : ucx_workers_) progressed |= each->progress();
  for (const epoll_event& event : std::span(events.data(), static_cast<std::size_t>(ready))) {
    const auto found = watches_.find(int{event.data.fd});
    if (found != watches_.end()) run_guarded(found->second->on_ready_);
  }
  std::erase_if(ucx_workers_, [](const auto& each) { return each->is_finished(); });
  return progressed || ready != 0;
}

void ProgressThread::sleep_until_event(std::unique_lock<std::mutex>& turn) {
  Clock::time_point end = Clock::now() + kIdleSleep;
  if (!timers_.empty()) end = std::min(end, timers_.begin()->first);
  std::vector<pollfd> sources{{wake_up_.get(), POLLIN, 0}, {events_.get(), POLLIN, 0}};
  for (const auto& each : ucx_workers_) {
    const UcxWorker::Sleep sleep = each->prepare_to_sleep();
    if (sleep == UcxWorker::Sleep::kNone) return;
    if (sleep == UcxWorker::Sleep::kBrief) end = std::min(end, Clock::now() + kBriefSleep);
    sources.push_back({each->event_descriptor(), POLLIN, 0});
  }
  // However this ends, the caller looks for work again.
  turn.unlock();
  poll(sources.data(), sources.size(), poll_timeout(end));
  turn.lock();
  eventfd_t wake_ups = 0;
  eventfd_read(wake_up_.get(), &wake_ups);
}

}  // namespace hotrow::transport
