#include "host/train/dense_optimizer.h"

#include <set>

#include "host/core/log.h"
#include "host/core/table_spec.h"
#include "host/device/dense_backend.h"
#include "transport/handshake.h"
#include "transport/host_ring.h"

namespace hotrow::train {
namespace {

std::unique_ptr<Collective> join_collective(Device& device, Client& client,
                                            const ClientOptions& options) {
  // NCCL refuses two ranks on one GPU.
  const auto gpus = client.all_gather(has_nccl(device) ? device.identity() : "");
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    const std::string id = client.all_gather(options.rank == 0 ? new_nccl_id() : "").front();
    return join_nccl(device, {id, options.rank, options.world_size, options.timeout});
  }
  if (device.is_gpu() && options.rank == 0) {
    log_info(std::string(has_nccl(device) ? "workers share a GPU" : "this build has no NCCL") +
             ", so dense gradients are summed through host memory");
  }
  return transport::join_host_ring(
      device, {.rank = options.rank,
               .world_size = options.world_size,
               .token = transport::token_or_default(options.token),
               .timeout = options.timeout,
               .all_gather = [&](const std::string& value) { return client.all_gather(value); }});
}

}  // namespace

DenseOptimizer::DenseOptimizer(Device& device, DenseOps& ops, const Network& network,
                               const Adam& adam, Client& client, const ClientOptions& options)
    : ops_(ops), network_(network), client_(client), adam_(make_optimizer_spec(adam)) {
  if (options.world_size == 1) return;
  sum_ = device.allocate(network.weight_count() * sizeof(float));
  collective_ = join_collective(device, client, options);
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
