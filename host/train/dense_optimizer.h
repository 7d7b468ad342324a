#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "host/core/collective.h"
#include "host/train/network.h"
#include "hotrow/client.h"

namespace hotrow::train {

// Sums a network's gradients over the workers and applies Adam, so their weights stay equal.
class DenseOptimizer {
 public:
  // Every worker must construct one at the same point, with the options of its `client`.
  DenseOptimizer(Device& device, DenseOps& ops, const Network& network, const Adam& adam,
                 Client& client, const ClientOptions& options);

  // "none", "nccl" or "ring".
  std::string collective() const { return collective_ == nullptr ? "none" : collective_->name(); }

  void step();

 private:
  DenseOps& ops_;
  const Network& network_;
  Client& client_;
  OptimizerSpec adam_;
  std::uint64_t steps_ = 0;
  Buffer sum_;
  std::unique_ptr<Collective> collective_;
  bool needs_barrier_ = false;
};

}  // namespace hotrow::train
