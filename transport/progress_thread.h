// A ProgressThread drives the sockets and UCX workers of some connections.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "host/base/buffer_pool.h"
#include "host/base/deadline.h"
#include "host/base/file_descriptor.h"
#include "host/base/gpu_sharing.h"
#include "host/base/message.h"
#include "host/base/mutex.h"
#include "transport/ucx/scope.h"

namespace hotrow::transport {

class UcxWorker;

// When a link takes payloads straight from GPU memory.
enum class GpuPayloads : std::uint8_t { kWhereFast, kWherePossible, kNever };

// Returns what $HOTROW_GPU_PAYLOADS asks for.
GpuPayloads gpu_payloads_wanted();

// Returns false if $HOTROW_SHARED_MEMORY is "off".
bool shared_memory_wanted();

struct ProgressOptions {
  // Without UCX, messages stay on each connection's socket, which suits those with no payload.
  bool uses_ucx = true;
  // Payloads are sent from this memory, and land in it.
  BufferPool host_pool{};
  // Payloads that were sent from GPU memory land here instead.
  std::optional<BufferPool> gpu_pool{};
  // With this, shared memory is pinned, and is in the GPU if the peer can reach that.
  std::shared_ptr<const GpuSharing> gpu_sharing{};
  GpuPayloads gpu_payloads = GpuPayloads::kWhereFast;
  // A payload of more bytes is not taken in. Its message arrives with a Buffer::dropped.
  std::size_t largest_payload = kMaxPayloadBytes;
  // Runs first on the progress thread.
  std::function<void()> on_thread_start{};
  // The thread trims these pools when they are stale, as it does host_pool.
  std::vector<BufferPool> other_pools{};
  // Whether payloads go through shared memory to a peer on this machine. That needs `uses_ucx`.
  bool shares_memory = shared_memory_wanted();
};

class ProgressThread {
 public:
  explicit ProgressThread(ProgressOptions options);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  // Lets cancelled transfers finish first, since they may still touch their buffers.
  ~ProgressThread();

  const ProgressOptions& options() const { return options_; }

  // Queues a task for the progress thread. No task may block.
  void post(std::function<void()> task);
  // Does the same, but if that thread is idle it runs the task at once in its place, which saves
  // waking it. The task must be brief, and need no lock that the caller holds.
  void post_or_run(std::function<void()> task);
  // Posts a task, waits for it and rethrows its error. The progress thread must not call this.
  void run(const std::function<void()>& task);

  // The rest is for the progress thread, or a task that runs in its place.

  // The task is dropped if the thread is destroyed first.
  void run_after(Duration delay, std::function<void()> task);
  // Returns memory for an incoming payload, or a Buffer::dropped if it is too large to take in.
  Buffer landing_buffer(std::size_t bytes, bool prefers_gpu) const;
  // Returns a UCX worker in that scope that can take another connection, starting one if need be.
  // Throws Unavailable if the process has too few descriptors left for that connection.
  UcxWorker& ucx_worker(const UcxScope& scope);

  // Once a try over UCX has timed out, later connections do not wait for UCX again.
  void give_up_on_ucx() { has_given_up_on_ucx_ = true; }
  bool has_given_up_on_ucx() const { return has_given_up_on_ucx_; }

  // Calls a handler for as long as a descriptor is ready. The handler must not destroy the watch.
  class Watch {
   public:
    enum Interest : std::uint8_t { kNothing, kInput, kInputAndRoom };

    // It starts with an interest in input. The descriptor must outlive it.
    Watch(ProgressThread& progress, int descriptor, std::function<void()> on_ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void set(Interest interest);

   private:
    friend class ProgressThread;
    bool change_to(Interest interest);

    ProgressThread& progress_;
    int descriptor_;
    std::function<void()> on_ready_;
    Interest interest_ = kNothing;
  };

 private:
  class ProcessClaim;

  void drive(const std::stop_token& stop);
  bool step();
  bool run_tasks();
  void sleep_until_event(std::unique_lock<std::mutex>& turn);
  void trim_stale_pools() const;

  ProgressOptions options_;
  std::unique_ptr<ProcessClaim> claim_;
  FileDescriptor events_;
  FileDescriptor wake_up_;

  // Whoever holds this is acting as the progress thread, and alone uses the next four members.
  std::mutex turn_;
  std::map<int, Watch*> watches_;
  std::multimap<Clock::time_point, std::function<void()>> timers_;
  std::vector<std::unique_ptr<UcxWorker>> ucx_workers_;
  bool has_given_up_on_ucx_ = false;

  Mutex mutex_;
  std::vector<std::function<void()>> tasks_ HOTROW_GUARDED_BY(mutex_);
  std::jthread thread_;
};

// Makes a thread without UCX, for messages that have no payload, such as heartbeats.
inline std::shared_ptr<ProgressThread> make_socket_thread() {
  return std::make_shared<ProgressThread>(ProgressOptions{.uses_ucx = false});
}

}  // namespace hotrow::transport
