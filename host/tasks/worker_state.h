#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hotrow/coordinator.h"

namespace hotrow::tasks {

// One worker's values of each PerWorker, and the functions that can reach them.
class WorkerState {
 public:
  // Makes them all, in order. `functions` must outlive it.
  explicit WorkerState(const Functions& functions);
  WorkerState(const WorkerState&) = delete;
  WorkerState& operator=(const WorkerState&) = delete;
  ~WorkerState();

  std::string call(const std::string& function, const std::string& argument);

  // Of the worker that is running on this thread.
  static void* value_of(const void* maker);

 private:
  class Running;

  const Functions& functions_;
  std::vector<std::shared_ptr<void>> values_;
};

}  // namespace hotrow::tasks
