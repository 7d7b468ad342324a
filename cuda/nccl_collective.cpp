#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nccl.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "cuda/dense_module.h"
#include "cuda/runtime.h"
#include "host/core/log.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

void check_nccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string text = fmt::format("NCCL could not {}: {}", action, ncclGetErrorString(result));
  // A peer that has died shows as either.
  if (result == ncclRemoteError || result == ncclSystemError) throw Unavailable(text);
  throw DeviceError(text);
}

// Aborting also frees a healthy communicator, and unlike destroying never waits for a peer.
struct Abort {
  void operator()(ncclComm_t communicator) const noexcept {
    const ncclResult_t result = ncclCommAbort(communicator);
    if (result != ncclSuccess) log_warning(std::string("NCCL: ") + ncclGetErrorString(result));
  }
};

// The communicator is non-blocking, since a blocking one hangs for good when a peer dies.
class NcclCollective final : public Collective {
 public:
  NcclCollective(const Queue& queue, const NcclGroup& group) : queue_(queue), group_(group) {
    const DeviceGuard guard(queue_.ordinal);
    ncclUniqueId id{};
    if (group.id.size() != sizeof id) throw InvalidArgument("the NCCL id has the wrong size");
    std::memcpy(&id, group.id.data(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t made = nullptr;
    const ncclResult_t result =
        ncclCommInitRankConfig(&made, group.world_size, id, group.rank, &config);
    communicator_.reset(made);
    check_nccl(result, "form a group");
    wait_until("form a group", [] { return true; });
  }

  std::string name() const override { return "nccl"; }

  // Waits for the result, so that no later wait on this stream can hang on a dead peer.
  void allreduce(const float* values, float* sum, std::size_t count) override {
    const Phase phase("hotrow allreduce");
    if (communicator_ == nullptr) throw Unavailable("the NCCL group has already failed");
    const DeviceGuard guard(queue_.ordinal);
    try {
      check_nccl(
          ncclAllReduce(values, sum, count, ncclFloat, ncclSum, communicator_.get(), queue_.stream),
          "start an allreduce");
      wait_until("finish an allreduce", [&] { return stream_is_idle(); });
    } catch (const Error&) {
      communicator_.reset();
      throw;
    }
  }

 private:
  bool stream_is_idle() const {
    const cudaError_t status = cudaStreamQuery(queue_.stream);
    if (status != cudaErrorNotReady) check(status, "finish queued work");
    return status == cudaSuccess;
  }

  // An operation is on its stream only once the communicator reports success.
  template <class Done>
  void wait_until(const char* action, const Done& done) const {
    const Deadline deadline(group_.timeout);
    const Deadline stop_spinning(Duration(1));
    while (true) {
      ncclResult_t state = ncclSuccess;
      check_nccl(ncclCommGetAsyncError(communicator_.get(), &state), action);
      check_nccl(state, action);
      if (state == ncclSuccess && done()) return;
      if (group_.cancel.stop_requested()) throw Cancelled("the wait for NCCL was called off");
      if (deadline.passed()) {
        std::vector<int> others(static_cast<std::size_t>(group_.world_size));
        std::iota(others.begin(), others.end(), 0);
        std::erase(others, group_.rank);
        throw Timeout(fmt::format("NCCL could not {} within {}: it is waiting for {} {}", action,
                                  describe(group_.timeout),
                                  others.size() == 1 ? "worker" : "some of workers",
                                  fmt::join(others, ", ")));
      }
      if (stop_spinning.passed()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  Queue queue_;
  NcclGroup group_;
  std::unique_ptr<std::remove_pointer_t<ncclComm_t>, Abort> communicator_;
};

}  // namespace

std::string new_nccl_id() {
  ncclUniqueId id{};
  check_nccl(ncclGetUniqueId(&id), "make a group id");
  return {std::begin(id.internal), std::end(id.internal)};
}

std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group) {
  return std::make_unique<NcclCollective>(
      Queue{device.ordinal(), static_cast<cudaStream_t>(device.stream().handle)}, group);
}

}  // namespace hotrow::gpu
