#pragma once

#include <cstddef>
#include <vector>

#include "host/core/buffer_pool.h"
#include "host/core/device.h"

namespace hotrow {

// Provides message buffers and moves them between a device and the host. Every buffer that passes
// through is kept until the next synchronize(), so none is recycled under queued work.
class Stager {
 public:
  explicit Stager(Device& device)
      : device_(device), working_(device.working_memory()), staging_(device.staging_memory()) {}

  const BufferPool& working_pool() const { return working_; }
  const BufferPool& staging_pool() const { return staging_; }

  Buffer acquire(std::size_t bytes) { return keep(working_.acquire(bytes)); }

  // These queue a copy if the buffer is on the other side, and otherwise return it.
  Buffer to_device(const Buffer& buffer) {
    return buffer.on_gpu() == device_.is_gpu() ? keep(buffer) : copy(buffer, working_);
  }
  Buffer to_host(const Buffer& buffer) { return buffer.on_gpu() ? copy(buffer, staging_) : buffer; }

  void synchronize() {
    device_.synchronize();
    kept_.clear();
  }

  // Returns work(). If that throws, perhaps for lack of memory, its buffers are freed first.
  template <class Work>
  auto releasing_on_error(const Work& work) {
    try {
      return work();
    } catch (...) {
      synchronize();
      working_.trim();
      throw;
    }
  }

 private:
  Buffer keep(const Buffer& buffer) {
    if (device_.is_gpu()) kept_.push_back(buffer);
    return buffer;
  }

  Buffer copy(const Buffer& from, const BufferPool& pool) {
    Buffer to = keep(pool.acquire(from.size()));
    device_.copy(to.data(), keep(from).data(), from.size());
    return to;
  }

  Device& device_;
  BufferPool working_;
  BufferPool staging_;
  std::vector<Buffer> kept_;
};

}  // namespace hotrow
