#include "host/train/dense/dense_group.h"

#include <fmt/format.h>

#include <set>
#include <string_view>

#include "host/base/log.h"
#include "host/device/dense_backend.h"
#include "hotrow/error.h"

namespace hotrow::train {
namespace {

// While NCCL starts, the ranks tell each other this often how they are getting on.
constexpr Duration kStartReportInterval{100};
// A report is one of these, or the reason why its rank has given up.
constexpr std::string_view kStarting = "starting";
constexpr std::string_view kStarted = "started";

// Every rank gets NCCL, or every rank gets null. NCCL does not tell the others when one rank fails,
// so they would otherwise wait for it until their deadline.
std::unique_ptr<Collective> try_nccl(Device& device, const RingOptions& group) {
  std::string report(kStarting);
  const auto attempt = [&](const auto& step) {
    if (report != kStarting) return;
    try {
      step();
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      report = fmt::format("on worker {}, {}", group.rank, error.what());
    }
  };
  std::string id;
  if (group.rank == 0) attempt([&] { id = new_nccl_id(); });
  id = group.all_gather(id).front();
  std::unique_ptr<Collective> nccl;
  if (!id.empty()) {
    attempt([&] {
      nccl = join_nccl(device, {id, group.rank, group.world_size, group.timeout, group.cancel});
    });
  }
  const Deadline deadline(group.timeout);
  while (true) {
    attempt([&] {
      if (deadline.passed()) throw Timeout("NCCL did not start within " + describe(group.timeout));
      if (nccl != nullptr && nccl->await_start(kStartReportInterval)) report = kStarted;
    });
    std::vector<std::string> reports = group.all_gather(report);
    std::erase(reports, kStarted);
    if (reports.empty()) return nccl;
    std::erase(reports, kStarting);
    if (reports.empty()) continue;
    if (group.rank == 0)
      log_warning("dense gradients are summed through host memory, since " + reports.front());
    return nullptr;
  }
}

std::unique_ptr<Collective> join_collective(Device& device, const RingOptions& group) {
  // NCCL refuses two ranks on one GPU.
  const auto gpus = group.all_gather(has_nccl(device) ? device.identity() : "");
  const std::set<std::string> distinct(gpus.begin(), gpus.end());
  if (distinct.size() == gpus.size() && !distinct.contains("")) {
    if (std::unique_ptr<Collective> nccl = try_nccl(device, group)) return nccl;
  } else if (device.is_gpu() && group.rank == 0) {
    log_info(std::string(has_nccl(device) ? "workers share a GPU" : "this build has no NCCL") +
             ", so dense gradients are summed through host memory");
  }
  return join_host_ring(device, group);
}

}  // namespace

DenseGroup::DenseGroup(Device& device, const RingOptions& members)
    : device_(device),
      is_first_(members.rank == 0),
      collective_(members.world_size == 1 ? nullptr : join_collective(device, members)) {}

std::optional<Matrix> DenseGroup::sum(Matrix gradients) {
  if (gradients.columns == 0) return std::nullopt;
  if (collective_ == nullptr) return gradients;
  const std::size_t bytes = gradients.columns * sizeof(float);
  if (sum_.size() < bytes) sum_ = device_.working_memory()(bytes);
  collective_->allreduce(gradients.data, sum_.as<float>(), gradients.columns);
  gradients.data = sum_.as<float>();
  return gradients;
}

// This is a sum in which the other ranks give -0, which changes no bit of any number.
void DenseGroup::broadcast(std::span<float> values) {
  if (collective_ == nullptr) return;
  const Buffer own = device_.working_memory()(values.size_bytes());
  const std::vector<float> nothing(is_first_ ? 0 : values.size(), -0.0F);
  device_.copy(own.data(), is_first_ ? values.data() : nothing.data(), own.size());
  device_.synchronize();
  collective_->allreduce(own.as<float>(), values.data(), values.size());
}

}  // namespace hotrow::train
