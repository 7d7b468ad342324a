// A DenseGroup keeps the workers' dense weights equal: through NCCL if each has a GPU of its own
// and NCCL starts on all of them, and otherwise through the host ring. All of them make the same
// calls. After an error it cannot be used.

#pragma once

#include <memory>
#include <optional>
#include <span>

#include "host/backend/matrix.h"
#include "host/train/dense/host_ring.h"

namespace hotrow::train {

class DenseGroup {
 public:
  DenseGroup(Device& device, const RingOptions& members);

  // Returns "none", "nccl" or "ring".
  std::string name() const { return collective_ == nullptr ? "none" : collective_->name(); }

  // Sums every worker's `gradients`, one row that each has divided by the global batch size. The
  // sum lasts until the next call. With no gradients it returns nothing, and sends nothing.
  std::optional<Matrix> sum(Matrix gradients);
  // Gives rank 0's `values`, which are in the device's memory, to all.
  void broadcast(std::span<float> values);

 private:
  Device& device_;
  bool is_first_;
  std::unique_ptr<Collective> collective_;
  Buffer sum_;
};

}  // namespace hotrow::train
