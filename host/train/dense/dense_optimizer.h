// A DenseOptimizer trains a network's weights, together with the other workers.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "host/nn/network.h"
#include "host/train/job_state.h"
#include "host/train/settings.h"
#include "hotrow/client.h"

namespace hotrow::train {

// The variable that has the weights, on the shards and in checkpoints.
inline constexpr const char* kDenseVariable = "dense";

class DenseOptimizer {
 public:
  virtual ~DenseOptimizer() = default;

  // Returns "none", "nccl", "ring" or "server".
  virtual std::string collective() const = 0;

  // Call these in order for each batch. The first two are repeated if the push is refused.
  virtual void before_forward(bool /*is_repeat*/) {}
  virtual std::vector<VariableGradient> gradients_to_push() const { return {}; }
  virtual void step() = 0;

  // Where a job has checkpoints, its state passes through variables. Every worker loads it before
  // the job's step `first_step`, and one stores it before each save.
  virtual void load_state(std::uint64_t /*first_step*/) {}
  virtual void store_state() {}

  // These serve a change of workers, where each has weights of its own. All take over rank 0's
  // copy, and from the job's step `next_step` on they skip the updates that it has already had.
  virtual DenseProgress progress() const { return {}; }
  virtual std::vector<float> copy_state() const { return {}; }
  virtual void take_over(const std::vector<float>& /*state*/, DenseProgress /*progress*/,
                         std::uint64_t /*next_step*/) {}

  // Call these two only once every worker's last push is in.
  virtual void before_evaluation() {}
  // Returns a digest of the weights and their optimizer state.
  virtual std::uint64_t digest() const = 0;
};

// Declares the variable of the weights as the job's optimizer does.
Variable declare_dense(const Settings& settings, Client& client, const ClientOptions& options,
                       const Array& initial);

// Every worker must make one at the same point, with the options of its `client`.
std::unique_ptr<DenseOptimizer> make_dense_optimizer(const Settings& settings, Device& device,
                                                     DenseOps& ops, const nn::Network& network,
                                                     Client& client, const ClientOptions& options);

}  // namespace hotrow::train
