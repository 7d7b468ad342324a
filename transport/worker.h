#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "host/core/buffer_pool.h"
#include "host/core/file_descriptor.h"
#include "host/core/stager.h"

struct ucp_ep;
struct ucp_worker;

namespace hotrow::transport {

class Channel;

struct WorkerOptions {
  bool loopback_only = true;
  // Where payloads land.
  BufferPool host_pool{};
  // Where large ones land instead, if UCX can write to GPU memory.
  std::optional<BufferPool> gpu_pool{};
  // Runs first on the worker's thread.
  std::function<void()> on_thread_start{};
};

// Options that deliver payloads to the stager's device, which must outlive the worker.
WorkerOptions options_for(const Device& device, const Stager& stager, bool loopback_only);

// A UCX context and worker, and the one thread that drives them. All UCX calls happen on that
// thread; others hand it tasks, which must not block.
class Worker {
 public:
  explicit Worker(WorkerOptions options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Lets cancelled transfers finish first, since they may still touch their buffers.
  ~Worker();

  // Whether payloads may be in GPU memory.
  bool moves_gpu_memory() const { return moves_gpu_memory_; }

  void post(std::function<void()> task);
  // Posts, waits and rethrows. Not from the worker's thread.
  void run(const std::function<void()>& task);

  // The rest is for the worker's thread.
  ucp_worker* handle() const;
  std::size_t max_header_bytes() const { return max_header_bytes_; }
  Buffer landing_buffer(std::size_t bytes, bool may_use_gpu) const;
  std::unordered_map<ucp_ep*, std::shared_ptr<Channel>>& channels() { return channels_; }

  // Counts a UCX operation as under way for as long as it exists.
  class Busy {
   public:
    explicit Busy(Worker& worker) : worker_(worker) { ++worker_.operations_; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy() { --worker_.operations_; }

   private:
    Worker& worker_;
  };

 private:
  struct Handles;

  void drive(const std::stop_token& stop);
  bool step();
  void sleep_until_event() const;

  WorkerOptions options_;
  std::size_t operations_ = 0;
  std::unique_ptr<Handles> handles_;
  bool moves_gpu_memory_ = false;
  std::size_t max_header_bytes_ = 0;
  std::unordered_map<ucp_ep*, std::shared_ptr<Channel>> channels_;

  FileDescriptor doorbell_;
  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;  // guarded by mutex_
  std::jthread thread_;
};

// Says, once in a process, if this GPU's messages have to pass through host memory.
void announce_staging(const Worker& worker, const Device& device);

}  // namespace hotrow::transport
