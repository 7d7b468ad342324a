#pragma once

#include <chrono>
#include <thread>

#include "cuda/runtime/runtime.h"

namespace hotrow::test {

// Keeps a kernel running on a GPU, as NCCL does while it waits for a peer. Whatever waits for the
// whole GPU then waits until this is destroyed, or until its patience has run out.
class BusyGpu {
 public:
  BusyGpu(int ordinal, std::chrono::seconds patience);
  BusyGpu(const BusyGpu&) = delete;
  BusyGpu& operator=(const BusyGpu&) = delete;
  ~BusyGpu();

  bool is_still_busy() const;

 private:
  struct FreeFlag {
    void operator()(int* flag) const;
  };

  int ordinal_;
  gpu::OwnedStream stream_;
  std::unique_ptr<int, FreeFlag> may_end_;  // in pinned memory
  std::jthread timer_;
};

// Launches a kernel that nothing else uses, so that the first call in a process has to load it.
void launch_unused_kernel(cudaStream_t stream);

}  // namespace hotrow::test
