#include "host/train/dense_optimizer.h"

#include "host/core/table_spec.h"
#include "host/train/join_collective.h"
#include "transport/handshake.h"

namespace hotrow::train {

DenseOptimizer::DenseOptimizer(Device& device, DenseOps& ops, const Network& network,
                               const Adam& adam, Client& client, const ClientOptions& options)
    : ops_(ops), network_(network), client_(client), adam_(make_optimizer_spec(adam)) {
  if (options.world_size == 1) return;
  sum_ = device.allocate(network.weight_count() * sizeof(float));
  collective_ = join_collective(
      device, {.rank = options.rank,
               .world_size = options.world_size,
               .token = transport::token_or_default(options.token),
               .timeout = options.timeout,
               .all_gather = [&](const std::string& value) { return client.all_gather(value); }});
  needs_barrier_ = options.local_server != nullptr && collective_->name() == "nccl";
}

void DenseOptimizer::step() {
  Matrix gradient = network_.gradients();
  if (collective_ != nullptr) {
    // NCCL's kernel runs until every rank has arrived, and a shard in this process waits for all
    // of the process's kernels whenever it frees memory or loads a kernel. A rank that still
    // needed that shard would never arrive.
    if (needs_barrier_) client_.barrier();
    collective_->allreduce(gradient.data, sum_.as<float>(), gradient.columns);
    gradient.data = sum_.as<float>();
  }
  ops_.apply(
      elementwise::AdamStep{gradient, network_.state(), step_constants(adam_, ++steps_, kOwnRate)});
}

}  // namespace hotrow::train
