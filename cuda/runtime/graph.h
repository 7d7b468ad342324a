// A Graph is work that was captured from a stream once, and is launched with one call.

#pragma once

#include <functional>

#include "cuda/runtime/runtime.h"

namespace hotrow::gpu {

class Graph {
 public:
  // Captures what `work` queues. No other thread may use the queue meanwhile, and it must outlive
  // the last launch.
  Graph(const Queue& queue, const std::function<void()>& work);

  void launch() const;

 private:
  Queue queue_;
  std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, Destroy> executable_;
};

}  // namespace hotrow::gpu
