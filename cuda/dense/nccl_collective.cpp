#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nccl.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "cuda/dense/dense_module.h"
#include "cuda/runtime/runtime.h"
#include "host/base/log.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

void check_nccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  std::string text = fmt::format("NCCL could not {}: {}", action, ncclGetErrorString(result));
  // Only this tells a dead peer from a fault of this host, such as a full /dev/shm.
  const char* const detail = ncclGetLastError(nullptr);
  if (detail != nullptr && *detail != '\0') text += fmt::format(" ({})", detail);
  // A dead peer can cause either of these errors.
  if (result == ncclRemoteError || result == ncclSystemError) throw Unavailable(text);
  throw DeviceError(text);
}

// Aborting also frees a healthy communicator, and unlike destroying never waits for a peer.
struct Abort {
  int ordinal = 0;

  void operator()(ncclComm_t communicator) const noexcept {
    const DeviceGuard guard(ordinal, std::nothrow);
    const ncclResult_t result = ncclCommAbort(communicator);
    if (result != ncclSuccess) log_warning(std::string("NCCL: ") + ncclGetErrorString(result));
  }
};

// The communicator is non-blocking, since a blocking one hangs for good when a peer dies.
class NcclCollective final : public Collective {
 public:
  NcclCollective(const Device& device, const NcclGroup& group)
      : queue_{device.ordinal(), static_cast<cudaStream_t>(device.stream().handle)},
        group_(group),
        trial_(device.working_memory()(2 * sizeof(float))),
        communicator_(nullptr, Abort{queue_.ordinal}) {
    const DeviceGuard guard(queue_.ordinal);
    queue_.fill(trial_.data(), 0, trial_.size());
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
  }

  std::string name() const override { return "nccl"; }

  // NCCL connects its ranks at the first collective, so a group has formed only after a sum.
  bool await_start(Duration timeout) override {
    return aborting_on_error([&] {
      const Deadline deadline(timeout);
      if (!is_trial_queued_) {
        if (!await_idle("form a group", deadline)) return false;
        queue_sum(trial_.as<float>(), trial_.as<float>() + 1, 1);
        is_trial_queued_ = true;
      }
      return await_idle("connect a group", deadline);
    });
  }

  // Waits for the result, so that no later wait on this stream can hang on a dead peer.
  void allreduce(const float* values, float* sum, std::size_t count) override {
    const Phase phase("hotrow allreduce");
    aborting_on_error([&] {
      queue_sum(values, sum, count);
      if (await_idle("finish an allreduce", Deadline(group_.timeout))) return;
      std::vector<int> others(static_cast<std::size_t>(group_.world_size));
      std::iota(others.begin(), others.end(), 0);
      std::erase(others, group_.rank);
      throw Timeout(
          fmt::format("NCCL could not finish an allreduce within {}: it is waiting for {} {}",
                      describe(group_.timeout), others.size() == 1 ? "worker" : "some of workers",
                      fmt::join(others, ", ")));
    });
  }

 private:
  template <class Work>
  std::invoke_result_t<Work> aborting_on_error(const Work& work) {
    if (communicator_ == nullptr) throw Unavailable("the NCCL group has already failed");
    const DeviceGuard guard(queue_.ordinal);
    try {
      return work();
    } catch (const Error&) {
      communicator_.reset();
      throw;
    }
  }

  void queue_sum(const float* values, float* sum, std::size_t count) {
    check_nccl(
        ncclAllReduce(values, sum, count, ncclFloat, ncclSum, communicator_.get(), queue_.stream),
        "start an allreduce");
  }

  // Returns false if the deadline passes first. An operation is on its stream only once the
  // communicator reports success.
  bool await_idle(const char* action, const Deadline& deadline) const {
    const Deadline stop_spinning(Duration(1));
    while (true) {
      ncclResult_t state = ncclSuccess;
      check_nccl(ncclCommGetAsyncError(communicator_.get(), &state), action);
      check_nccl(state, action);
      if (state == ncclSuccess && has_finished(queue_.stream)) return true;
      if (group_.cancel.stop_requested()) throw Cancelled("the wait for NCCL was called off");
      if (deadline.passed()) return false;
      if (stop_spinning.passed()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  Queue queue_;
  NcclGroup group_;
  Buffer trial_;  // the value and the result of the first sum
  bool is_trial_queued_ = false;
  std::unique_ptr<std::remove_pointer_t<ncclComm_t>, Abort> communicator_;
};

}  // namespace

std::string new_nccl_id() {
  ncclUniqueId id{};
  check_nccl(ncclGetUniqueId(&id), "make a group id");
  return {std::begin(id.internal), std::end(id.internal)};
}

std::unique_ptr<Collective> join_nccl(const Device& device, const NcclGroup& group) {
  return std::make_unique<NcclCollective>(device, group);
}

}  // namespace hotrow::gpu
