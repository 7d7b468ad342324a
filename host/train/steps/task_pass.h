// A TaskPass hands out the batches of one pass over some data as a coordinator's tasks.

#pragma once

#include <memory>
#include <optional>

#include "host/train/steps/batch_tasks.h"

namespace hotrow::train {

class TaskPass {
 public:
  virtual ~TaskPass() = default;

  // Keeps tasks queued, and returns the results of one, or nothing if none is ready soon. In them,
  // each place is that of the whole pass, and `reached_end` says that the pass is over.
  virtual std::optional<BatchResults> next() = 0;
};

// `first` has the place of the whole pass, and is the pattern for its tasks.
std::unique_ptr<TaskPass> make_task_pass(const Settings& settings, Coordinator& coordinator,
                                         BatchTask first);

}  // namespace hotrow::train
