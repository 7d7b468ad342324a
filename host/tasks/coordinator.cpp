#include "hotrow/coordinator.h"

#include <numeric>

#include "host/base/log.h"
#include "host/base/mutex.h"
#include "host/base/require.h"
#include "host/tasks/dispatcher.h"
#include "host/tasks/worker_state.h"

namespace hotrow {
namespace {

std::vector<std::string> results_of(const std::vector<Future>& futures) {
  std::vector<std::string> results;
  results.reserve(futures.size());
  for (const Future& future : futures) results.push_back(future.get());
  return results;
}

void evaluate(Coordinator& coordinator, const FitOptions& options, std::uint64_t step) {
  coordinator.join();
  std::vector<Future> parts;
  parts.reserve(options.evaluation_parts);
  for (std::uint32_t part = 0; part < options.evaluation_parts; ++part)
    parts.push_back(coordinator.schedule(options.evaluation, std::to_string(part)));
  coordinator.join();
  options.on_evaluation(step, results_of(parts));
}

}  // namespace

bool Future::wait_for(Duration timeout) const {
  return dispatcher_->await(*task_, Deadline(std::min(timeout, kMaxTimeout))).has_value();
}

std::string Future::get() const {
  // The dispatcher ends a task that waits or runs for too long.
  std::optional<protocol::Outcome> outcome;
  while (!outcome) outcome = dispatcher_->await(*task_, Deadline(kMaxTimeout));
  if (outcome->error) throw_error(*outcome->error, outcome->text);
  return std::move(outcome->text);
}

struct Coordinator::Parts {
  Parts(const CoordinatorOptions& options, Functions defined)
      : dispatcher(std::make_shared<tasks::Dispatcher>(options)),
        functions(std::move(defined)),
        allows_local_runs(options.allow_local_runs) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { dispatcher->close(); }

  void warn_of_local_run(const std::string& what) const {
    if (allows_local_runs) return;
    log_warning(what + " is running on the coordinator and on no worker; pass it to schedule()");
  }

  std::shared_ptr<tasks::Dispatcher> dispatcher;
  Functions functions;
  bool allows_local_runs;
  Mutex mutex;
  std::optional<tasks::WorkerState> local HOTROW_GUARDED_BY(mutex);
};

Coordinator::Coordinator(const CoordinatorOptions& options, Functions functions)
    : parts_(std::make_unique<Parts>(options, std::move(functions))) {}
Coordinator::Coordinator(Coordinator&& other) noexcept = default;
Coordinator& Coordinator::operator=(Coordinator&& other) noexcept = default;
Coordinator::~Coordinator() = default;

Coordinator::Parts& Coordinator::parts() const {
  require(parts_ != nullptr, "the coordinator has been moved from");
  return *parts_;
}

std::string Coordinator::address() const { return parts().dispatcher->address(); }
std::size_t Coordinator::worker_count() const { return parts().dispatcher->worker_count(); }

Future Coordinator::schedule(const std::string& function, std::string argument,
                             std::optional<std::uint32_t> affinity) {
  return {parts().dispatcher,
          parts().dispatcher->schedule({function, std::move(argument), affinity})};
}

void Coordinator::join() { parts().dispatcher->join(Deadline(kMaxTimeout)); }
bool Coordinator::done() { return parts().dispatcher->join(Deadline(Duration(0))); }
void Coordinator::cancel() { parts().dispatcher->cancel(); }

void Coordinator::fit(const FitOptions& options) {
  require(options.steps_per_epoch != 0, "fit needs steps_per_epoch, since datasets repeat");
  require(options.steps_per_task != 0, "steps_per_task must be at least 1");
  const std::uint64_t interval = options.evaluation_steps;
  require(interval == 0 || (!options.evaluation.empty() && options.on_evaluation),
          "evaluation_steps needs `evaluation` and `on_evaluation`");
  std::uint64_t step = 0;
  for (std::uint32_t epoch = 0; epoch < options.epochs; ++epoch) {
    std::vector<Future> tasks;
    for (std::uint64_t left = options.steps_per_epoch; left != 0;) {
      const std::uint64_t count = std::min(
          {left, options.steps_per_task, interval == 0 ? left : interval - step % interval});
      tasks.push_back(schedule(options.function, std::to_string(count)));
      left -= count;
      step += count;
      if (interval != 0 && step % interval == 0) evaluate(*this, options, step);
    }
    join();
    if (options.on_epoch_end) options.on_epoch_end(epoch, results_of(tasks));
  }
}

std::string Coordinator::run(const std::string& function, const std::string& argument) {
  Parts& own = parts();
  own.warn_of_local_run("function '" + function + "'");
  const Lock lock(own.mutex);
  return (own.local ? *own.local : own.local.emplace(own.functions)).call(function, argument);
}

double Coordinator::reduce(Aggregation how, std::span<const double> values) const {
  parts().warn_of_local_run("a reduction");
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  if (how == Aggregation::kSum) return sum;
  require(!values.empty(), "there are no values to reduce");
  require(how != Aggregation::kNone || values.size() == 1, "several values need an aggregation");
  return how == Aggregation::kMean ? sum / static_cast<double>(values.size()) : values.front();
}

}  // namespace hotrow
