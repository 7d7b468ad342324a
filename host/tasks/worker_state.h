// A WorkerState holds one worker's value of each PerWorker, and calls the functions that use them.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hotrow/coordinator.h"

namespace hotrow::tasks {

class WorkerState {
 public:
  // Makes all the values, in order. `functions` must outlive it.
  explicit WorkerState(const Functions& functions);
  WorkerState(const WorkerState&) = delete;
  WorkerState& operator=(const WorkerState&) = delete;
  ~WorkerState();

  std::string call(const std::string& function, const std::string& argument);

  // Returns the value that `maker` made for the worker that is running on this thread.
  static void* value_of(const void* maker);

 private:
  class Running;

  const Functions& functions_;
  std::vector<std::shared_ptr<void>> values_;
};

}  // namespace hotrow::tasks
