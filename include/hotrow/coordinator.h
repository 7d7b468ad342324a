// A Coordinator hands tasks to whichever workers there are, one at a time each. A task calls one
// of the Functions that every process defines, and a worker runs tasks by calling work_for.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "hotrow/error.h"
#include "hotrow/variable.h"

namespace hotrow {

namespace tasks {
class Dispatcher;
struct TaskRecord;
class WorkerState;
}  // namespace tasks

// A value that each worker makes for itself, such as a dataset. Only a function that is running can
// reach it: anywhere else, as on the coordinator, that is an InvalidArgument.
template <class T>
class PerWorker {
 public:
  T& operator*() const { return *static_cast<T*>(find_()); }
  T* operator->() const { return &**this; }

 private:
  friend class Functions;
  explicit PerWorker(std::function<void*()> find) : find_(std::move(find)) {}

  std::function<void*()> find_;
};

class Functions {
 public:
  // A function takes and returns up to 32 MiB. It runs at least once: again if its worker dies, or
  // if it throws Unavailable, Timeout or Cancelled. A worker whose function has thrown one of those
  // rests while there are others, for as long as the attempt took, doubled for each earlier failure
  // in a row, up to the timeout.
  using Function = std::function<std::string(const std::string& argument)>;

  void define(const std::string& name, Function function);

  // A worker calls `make` before its first task.
  template <class Make, class T = std::invoke_result_t<Make>>
  PerWorker<T> per_worker(Make make) {
    return PerWorker<T>(
        add_maker([made = std::move(make)] { return std::make_shared<T>(made()); }));
  }

 private:
  friend class tasks::WorkerState;
  using Maker = std::function<std::shared_ptr<void>()>;
  std::function<void*()> add_maker(Maker make);

  std::map<std::string, Function> functions_;
  std::vector<std::shared_ptr<const Maker>> makers_;
};

struct CoordinatorOptions {
  // The "host:port" where the coordinator listens; port 0 picks one. Off loopback it needs a token.
  std::string address = "127.0.0.1:0";
  // The job's secret; if empty, $HOTROW_TOKEN or the contents of $HOTROW_TOKEN_FILE.
  std::string token{};
  // A worker that is silent for this long counts as dead.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  // How long tasks wait while there is no worker, and a worker while there is no coordinator.
  std::chrono::milliseconds patience = std::chrono::minutes(10);
  // A task fails after this many attempts, or once one has run for this long.
  int attempts = 3;
  std::chrono::milliseconds task_timeout = std::chrono::hours(1);
  // True silences the warning of Coordinator::run and reduce.
  bool allow_local_runs = false;
};

// The result of a scheduled function. It may be copied, and may outlive its coordinator.
class Future {
 public:
  // Returns whether the task has finished, failed or been cancelled within the timeout.
  bool wait_for(std::chrono::milliseconds timeout) const;
  // Waits for the result. Throws the function's error, or Cancelled if another task failed first.
  std::string get() const;

 private:
  friend class Coordinator;
  Future(std::shared_ptr<tasks::Dispatcher> dispatcher,
         std::shared_ptr<const tasks::TaskRecord> task)
      : dispatcher_(std::move(dispatcher)), task_(std::move(task)) {}

  std::shared_ptr<tasks::Dispatcher> dispatcher_;
  std::shared_ptr<const tasks::TaskRecord> task_;
};

struct FitOptions {
  // The name of the function that trains. Its argument is a number of steps to take, in decimal.
  std::string function;
  std::uint32_t epochs = 1;
  // This must be set, since the workers' datasets should repeat.
  std::uint64_t steps_per_epoch = 0;
  std::uint64_t steps_per_task = 1;
  // The callback gets the epoch, counting from 0, and its tasks' results in the order scheduled.
  std::function<void(std::uint32_t epoch, const std::vector<std::string>& results)> on_epoch_end{};

  // Every `evaluation_steps` steps, unless that is 0, `evaluation` runs once for each part, with
  // the part's number in decimal. The callback gets each part's result exactly once, in order.
  std::uint64_t evaluation_steps = 0;
  std::string evaluation{};
  std::uint32_t evaluation_parts = 1;
  std::function<void(std::uint64_t step, const std::vector<std::string>& results)> on_evaluation{};
};

// A task that fails cancels those that have not finished. Its error is then thrown once, by the
// next schedule, join or done, when nothing is running any more, and the coordinator can go on.
// Threads may share a coordinator.
class Coordinator {
 public:
  // The coordinator needs `functions` only for run().
  explicit Coordinator(const CoordinatorOptions& options = {}, Functions functions = {});
  Coordinator(Coordinator&& other) noexcept;
  Coordinator& operator=(Coordinator&& other) noexcept;
  // Cancels what is unfinished, and lets the workers go.
  ~Coordinator();

  // Returns "host:port", with the port that was picked.
  std::string address() const;
  std::size_t worker_count() const;

  // Queues a task. It waits only while 262,144 tasks are queued. A task with an `affinity` goes to
  // the worker that last ran one with the same, unless that would leave another worker idle.
  Future schedule(const std::string& function, std::string argument = {},
                  std::optional<std::uint32_t> affinity = {});
  // The first waits until every task has finished, and the second only says whether they have.
  void join();
  bool done();
  // Drops the tasks that are queued, and the results of those that are running.
  void cancel();

  // Schedules and joins the tasks of each epoch in turn. Each epoch and each evaluation begins and
  // ends with no task running, so a task may get fewer than `steps_per_task` steps.
  void fit(const FitOptions& options);

  // These two compute on the coordinator itself. That is seldom intended, so they log a warning.
  std::string run(const std::string& function, const std::string& argument = {});
  double reduce(Aggregation how, std::span<const double> values) const;

 private:
  struct Parts;
  Parts& parts() const;

  std::unique_ptr<Parts> parts_;
};

// Runs a coordinator's tasks on this thread, until the coordinator is destroyed or `stop` is
// requested. Either side may start first, and a coordinator that is restarted is found again.
void work_for(const CoordinatorOptions& coordinator, const Functions& functions,
              const std::stop_token& stop = {});

}  // namespace hotrow
