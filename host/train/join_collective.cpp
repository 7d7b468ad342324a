#include "host/train/join_collective.h"

#include <set>

#include "host/core/log.h"
#include "host/device/dense_backend.h"

namespace hotrow::train {

std::unique_ptr<Collective> join_collective(Device& device, const transport::RingOptions& group) {
  // NCCL refuses two ranks on one GPU.
  const auto gpus = group.all_gather(has_nccl(device) ? device.identity() : "");
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    const std::string id = group.all_gather(group.rank == 0 ? new_nccl_id() : "").front();
    return join_nccl(device, {id, group.rank, group.world_size, group.timeout});
  }
  if (device.is_gpu() && group.rank == 0) {
    log_info(std::string(has_nccl(device) ? "workers share a GPU" : "this build has no NCCL") +
             ", so dense gradients are summed through host memory");
  }
  return transport::join_host_ring(device, group);
}

}  // namespace hotrow::train
