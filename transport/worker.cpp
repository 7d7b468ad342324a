#include "transport/worker.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <future>

#include "host/core/deadline.h"
#include "host/core/errors.h"
#include "host/core/log.h"
#include "transport/channel.h"
#include "transport/ucx_setup.h"

namespace hotrow::transport {
namespace {

// Yielding for this long after the last event answers a quick reply sooner than sleeping would,
// and unlike spinning leaves the core to whoever is computing that reply.
constexpr std::chrono::microseconds kLinger{50};
constexpr Duration kDrainTimeout{2000};
// Not every transport signals the progress of a transfer, so sleep only briefly during one.
constexpr int kBusyPollMs = 1;
constexpr int kIdlePollMs = 1000;

void run_guarded(const std::function<void()>& task) {
  try {
    if (task) task();
  } catch (const std::exception& error) {
    log_error(std::string("in the transport's thread: ") + error.what());
  }
}

}  // namespace

WorkerOptions options_for(const Device& device, const Stager& stager, bool loopback_only) {
  WorkerOptions options{.loopback_only = loopback_only, .host_pool = stager.staging_pool()};
  if (device.is_gpu()) options.gpu_pool = stager.working_pool();
  options.on_thread_start = [&device] { device.bind_thread(); };
  return options;
}

void announce_staging(const Worker& worker, const Device& device) {
  if (!device.is_gpu() || worker.moves_gpu_memory()) return;
  static std::once_flag once;
  std::call_once(once, log_info,
                 "this UCX has no CUDA support, so messages are staged through pinned host memory");
}

// UCX has one thread and one set of events for a whole process. A forked child lacks the thread and
// shares the set, so using it would disturb the parent.
class ProcessClaim {
 public:
  ProcessClaim() {
    if (claims_ != 0 && owner_ != getpid()) {
      throw InvalidArgument(
          "this process was forked from one that had connections open, so it cannot make any; "
          "start it afresh instead, as Python's 'spawn' method does");
    }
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

struct Worker::Handles {
  ProcessClaim claim;
  OwnedContext context;
  OwnedWorker worker;
  int events = -1;
};

Worker::Worker(WorkerOptions options)
    : options_(std::move(options)),
      handles_(std::make_unique<Handles>()),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!doorbell_.is_open()) throw InternalError("cannot make an eventfd: " + system_error_text());
  thread_ = std::jthread([this](const std::stop_token& stop) { drive(stop); });
  // On its own thread, so that UCX's CUDA transports find the right device current.
  run([this] {
    if (options_.on_thread_start) options_.on_thread_start();
    handles_->context = make_context(options_.loopback_only);
    moves_gpu_memory_ = options_.gpu_pool && supports_cuda(handles_->context.get());

    ucp_worker_params_t parameters{};
    parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    parameters.thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(handles_->context.get(), &parameters, &worker), "make a worker");
    handles_->worker.reset(worker);
    check(ucp_worker_get_efd(worker, &handles_->events), "provide an event descriptor");

    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
    check(ucp_worker_query(worker, &attributes), "report its header limit");
    max_header_bytes_ = attributes.max_am_header;
    Channel::receive_on(*this);
  });
}

Worker::~Worker() = default;

ucp_worker* Worker::handle() const { return handles_->worker.get(); }

Buffer Worker::landing_buffer(std::size_t bytes, bool may_use_gpu) const {
  if (may_use_gpu && moves_gpu_memory_ && options_.gpu_pool) {
    try {
      return options_.gpu_pool->acquire(bytes);
    } catch (const OutOfMemory& error) {
      // Whoever handles the message can answer with an error; the transport could only hang up.
      log_debug(error.what());
    }
  }
  return options_.host_pool.acquire(bytes);
}

void Worker::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) eventfd_write(doorbell_.get(), 1);
}

void Worker::run(const std::function<void()>& task) {
  // The caller alone owns the exception. A future would share it with the worker's thread.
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

void Worker::drive(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(doorbell_.get(), 1); });
  Clock::time_point last_event = Clock::now();
  while (!stop.stop_requested()) {
    if (step()) {
      last_event = Clock::now();
    } else if (Clock::now() - last_event < kLinger) {
      std::this_thread::yield();
    } else {
      sleep_until_event();
    }
  }
  const Deadline deadline(kDrainTimeout);
  while ((step() || operations_ != 0) && !deadline.passed()) std::this_thread::yield();
  handles_->worker.reset();
  handles_->context.reset();
}

bool Worker::step() {
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(mutex_);
    tasks.swap(tasks_);
  }
  for (const auto& task : tasks) run_guarded(task);
  const bool progressed = handle() != nullptr && ucp_worker_progress(handle()) != 0;
  return progressed || !tasks.empty();
}

void Worker::sleep_until_event() const {
  const ucs_status_t armed = handle() == nullptr ? UCS_OK : ucp_worker_arm(handle());
  if (armed == UCS_ERR_BUSY) return;
  std::array<pollfd, 2> sources{{{doorbell_.get(), POLLIN, 0}, {handles_->events, POLLIN, 0}}};
  // However this ends, the caller looks for work again.
  poll(sources.data(), sources.size(),
       operations_ != 0 || armed != UCS_OK ? kBusyPollMs : kIdlePollMs);
  eventfd_t rings = 0;
  eventfd_read(doorbell_.get(), &rings);
}

}  // namespace hotrow::transport
