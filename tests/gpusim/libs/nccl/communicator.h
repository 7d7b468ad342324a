// Communicators, and the handles that name them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "nccl/segment.h"

namespace gpusim::nccl {

// Something a call has started. It is polled until it returns true, and may throw.
using Task = std::function<bool()>;

struct Communicator {
  Communicator(std::uint64_t token, int size, int rank, int device, bool blocking)
      : token(token), size(size), rank(rank), device(device), blocking(blocking), shared(token) {}

  const std::uint64_t token;
  const int size, rank, device;
  const bool blocking;
  const Segment shared;

  std::atomic<bool> stopped = false;          // by Abort, Revoke or an aborting Shrink
  std::atomic<int> queued = 0, captured = 0;  // launches that can still run
  const void* running = nullptr;  // the launch that has the mailboxes; used only in steps

  std::mutex mutex;  // guards the rest; never taken in a step
  std::vector<Task> tasks;
  ncclResult_t failure = ncclSuccess;
  bool connected = false;
  bool finalized = false;
  std::map<unsigned long, int> shrinks;  // how often each set of ranks was excluded
  std::map<unsigned long long, cudaEvent_t> last_launch;  // by capture id, or 0 outside a capture

  void announce() {
    int bus_id = 0;  // Unlike its number, this names the device in every process.
    check_cuda(cudaDeviceGetAttribute(&bus_id, cudaDevAttrPciBusId, device));
    int expected_size = 0;
    int vacant = 0;
    const bool same_size =
        shared->size.compare_exchange_strong(expected_size, size) || expected_size == size;
    if (!same_size || !shared->bus_ids[rank].compare_exchange_strong(vacant, bus_id))
      shared->broken = true;
    else if (++shared->arrived == size)
      shared.unlink();
  }

  bool everyone_arrived() const {
    require(!shared->broken, "ranks disagree about their number, or two claim the same rank",
            ncclInvalidUsage);
    if (shared->arrived < size) return false;
    for (int a = 0; a < size; ++a)
      for (int b = a + 1; b < size; ++b)
        if (shared->bus_ids[a] == shared->bus_ids[b])
          throw Error{ncclInvalidUsage, "Duplicate GPU detected: rank " + to_string(a) +
                                            " and rank " + to_string(b) + " are both on PCI bus " +
                                            to_string(shared->bus_ids[a])};
    return true;
  }

  // Advances the tasks, and returns what ncclCommGetAsyncError reports.
  ncclResult_t poll() {
    std::lock_guard lock(mutex);
    try {
      while (failure == ncclSuccess && !tasks.empty() && tasks.front()())
        tasks.erase(tasks.begin());
    } catch (const Error& error) {
      failure = report(("NCCL rank " + to_string(rank)).c_str(), error);
    }
    if (failure != ncclSuccess) tasks.clear();
    return tasks.empty() ? failure : ncclInProgress;
  }

  // Drops the tasks, which also fails any call that another thread is blocked in.
  void abort() {
    std::lock_guard lock(mutex);
    stopped = true;
    tasks.clear();
    failure = ncclInvalidUsage;
  }

  void require_ready() {
    std::lock_guard lock(mutex);
    require(tasks.empty(),
            "the communicator was used before ncclCommGetAsyncError reported ncclSuccess");
    require(failure == ncclSuccess, "the communicator has failed", failure);
  }

  // A task that ends once no launch can run any more.
  Task until_idle() {
    return [this, warn_at = std::optional(std::chrono::steady_clock::now() +
                                          std::chrono::seconds(2))]() mutable {
      if (captured && warn_at && std::chrono::steady_clock::now() > *warn_at) {
        report("NCCL rank " + to_string(rank) +
               " cannot end until the graphs that captured it are destroyed");
        warn_at.reset();
      }
      return !queued && !captured;
    };
  }
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

// Handles are serial numbers, so a destroyed one is never mistaken for a live one.
class Registry {
 public:
  ncclComm_t add(CommunicatorPtr comm) {
    std::lock_guard lock(mutex_);
    auto* handle = reinterpret_cast<ncclComm_t>(++serial_);
    live_[handle] = std::move(comm);
    return handle;
  }
  CommunicatorPtr at(ncclComm_t handle) {
    std::lock_guard lock(mutex_);
    auto it = live_.find(handle);
    require(it != live_.end(), "the communicator is null or was destroyed");
    return it->second;
  }
  void remove(ncclComm_t handle) {
    std::lock_guard lock(mutex_);
    live_.erase(handle);
  }
  // False if this process has already joined with this id as this rank.
  bool claim(std::uint64_t token, int rank) {
    std::lock_guard lock(mutex_);
    return claimed_.emplace(token, rank).second;
  }
  void unlink_all() {
    std::lock_guard lock(mutex_);
    for (auto& [handle, comm] : live_) comm->shared.unlink();
  }

 private:
  std::mutex mutex_;
  std::map<ncclComm_t, CommunicatorPtr> live_;
  std::set<std::pair<std::uint64_t, int>> claimed_;
  std::uintptr_t serial_ = 0;
};

// Never destroyed: programs may call the library from their static destructors.
inline Registry& registry() {
  static Registry* instance = [] {
    std::atexit([] { registry().unlink_all(); });
    return new Registry;
  }();
  return *instance;
}

}  // namespace gpusim::nccl
