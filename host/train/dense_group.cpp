#include "host/train/dense_group.h"

#include <set>

#include "host/core/log.h"
#include "host/device/dense_backend.h"

namespace hotrow::train {
namespace {

std::unique_ptr<Collective> join_collective(Device& device, const transport::RingOptions& group) {
  // NCCL refuses two ranks on one GPU.
  const auto gpus = group.all_gather(has_nccl(device) ? device.identity() : "");
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    const std::string id = group.all_gather(group.rank == 0 ? new_nccl_id() : "").front();
    return join_nccl(device, {id, group.rank, group.world_size, group.timeout, group.cancel});
  }
  if (device.is_gpu() && group.rank == 0) {
    log_info(std::string(has_nccl(device) ? "workers share a GPU" : "this build has no NCCL") +
             ", so dense gradients are summed through host memory");
  }
  return transport::join_host_ring(device, group);
}

}  // namespace

DenseGroup::DenseGroup(Device& device, const transport::RingOptions& members)
    : device_(device),
      is_first_(members.rank == 0),
      collective_(members.world_size == 1 ? nullptr : join_collective(device, members)) {}

std::optional<Matrix> DenseGroup::sum(Matrix gradients) {
  if (gradients.columns == 0) return std::nullopt;
  if (collective_ == nullptr) return gradients;
  const std::size_t bytes = gradients.columns * sizeof(float);
  if (sum_.size() < bytes) sum_ = device_.allocate(bytes);
  collective_->allreduce(gradients.data, sum_.as<float>(), gradients.columns);
  gradients.data = sum_.as<float>();
  return gradients;
}

// As a sum with -0, which changes no bit of any number.
void DenseGroup::broadcast(std::span<float> values) {
  if (collective_ == nullptr) return;
  const Buffer own = device_.allocate(values.size_bytes());
  const std::vector<float> nothing(is_first_ ? 0 : values.size(), -0.0F);
  device_.copy(own.data(), is_first_ ? values.data() : nothing.data(), own.size());
  device_.synchronize();
  collective_->allreduce(own.as<float>(), values.data(), values.size());
}

}  // namespace hotrow::train
