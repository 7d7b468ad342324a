#pragma once

#include <memory>
#include <optional>
#include <span>

#include "host/backend/matrix.h"
#include "host/train/host_ring.h"

namespace hotrow::train {

// The workers that keep their dense weights equal: through NCCL if each has a GPU of its own and
// NCCL starts on all of them, and otherwise the host ring. All of them make the same calls. After
// an error it cannot be used.
class DenseGroup {
 public:
  DenseGroup(Device& device, const RingOptions& members);

  // "none", "nccl" or "ring".
  std::string name() const { return collective_ == nullptr ? "none" : collective_->name(); }

  // Of everybody's `gradients`, one row that each has divided by the size of the global batch. It
  // lasts until the next call. With no gradients there is none, and nothing is sent.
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
