#include "host/tasks/worker_state.h"

#include <fmt/ranges.h>

#include <ranges>
#include <utility>

#include "host/base/require.h"

namespace hotrow {

void Functions::define(const std::string& name, Function function) {
  require(function != nullptr, "function '{}' is empty", name);
  require(functions_.emplace(name, std::move(function)).second, "function '{}' is defined twice",
          name);
}

std::function<void*()> Functions::add_maker(Maker make) {
  return [maker = makers_.emplace_back(std::make_shared<Maker>(std::move(make)))] {
    return tasks::WorkerState::value_of(maker.get());
  };
}

namespace tasks {

// While it exists, that worker is the one that is running on this thread.
class WorkerState::Running {
 public:
  static inline thread_local const WorkerState* current = nullptr;

  explicit Running(const WorkerState* worker) : outer_(std::exchange(current, worker)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { current = outer_; }

 private:
  const WorkerState* outer_;
};

WorkerState::WorkerState(const Functions& functions) : functions_(functions) {
  const Running running(this);
  for (const auto& make : functions.makers_) values_.push_back((*make)());
}

// Values are destroyed from the last, since one may use earlier ones.
WorkerState::~WorkerState() {
  while (!values_.empty()) values_.pop_back();
}

std::string WorkerState::call(const std::string& function, const std::string& argument) {
  const auto found = functions_.functions_.find(function);
  if (found == functions_.functions_.end()) {
    const auto names = std::views::keys(functions_.functions_);
    throw InvalidArgument(fmt::format("there is no function '{}', only {}", function, names));
  }
  const Running running(this);
  return found->second(argument);
}

void* WorkerState::value_of(const void* maker) {
  const WorkerState* const worker = Running::current;
  for (std::size_t i = 0; worker != nullptr && i < worker->values_.size(); ++i) {
    if (worker->functions_.makers_[i].get() == maker) return worker->values_[i].get();
  }
  throw InvalidArgument(
      "a per-worker value exists only on a worker; use it in a function, and schedule that");
}

}  // namespace tasks
}  // namespace hotrow
