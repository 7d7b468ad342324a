// A Stager provides message buffers and moves them between a device and the host. It keeps each
// buffer that passes through until the next synchronize(), so none is recycled under queued work.

#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "host/backend/device.h"
#include "host/base/message.h"

namespace hotrow {

class Stager {
 public:
  explicit Stager(Device& device)
      : device_(device), working_(device.message_memory()), staging_(device.staging_memory()) {}

  Device& device() const { return device_; }
  const BufferPool& message_pool() const { return working_; }
  const BufferPool& staging_pool() const { return staging_; }
  // Returns the stager's own memory, for a link that needs no other.
  PayloadMemory memory(bool on_gpu) const { return {on_gpu ? working_ : staging_, on_gpu}; }

  Buffer keep(const Buffer& buffer) {
    if (device_.is_gpu()) kept_.push_back(buffer);
    return buffer;
  }
  Buffer acquire(std::size_t bytes) { return keep(working_.acquire(bytes)); }
  Buffer acquire_staging(std::size_t bytes) { return keep(staging_.acquire(bytes)); }

  Buffer acquire(std::size_t bytes, const PayloadMemory& link) {
    return keep(link.pool.acquire(bytes));
  }
  // Returns room in which the device can compute a payload. It is in the link's memory, unless the
  // device is a GPU and the link takes host memory. In that case to_link() queues a copy.
  Buffer room_for_payload(std::size_t bytes, const PayloadMemory& link) {
    return link.is_on_gpu == device_.is_gpu() ? acquire(bytes, link) : acquire(bytes);
  }
  Buffer to_link(const Buffer& payload, const PayloadMemory& link) {
    return payload.on_gpu() && !link.is_on_gpu ? copy(payload, link.pool) : payload;
  }

  // These queue a copy if the buffer is on the other side, and otherwise return it.
  Buffer to_device(const Buffer& buffer) {
    return buffer.on_gpu() == device_.is_gpu() ? keep(buffer) : copy(buffer, working_);
  }
  Buffer to_host(const Buffer& buffer) { return buffer.on_gpu() ? copy(buffer, staging_) : buffer; }

  Buffer upload(const std::vector<std::uint32_t>& numbers) {
    const Buffer copied = staging_.acquire(numbers.size() * sizeof(std::uint32_t));
    std::ranges::copy(numbers, copied.as<std::uint32_t>());
    return to_device(copied);
  }

  // Whether any buffer waits for a synchronize().
  bool keeps_buffers() const { return !kept_.empty(); }
  // Counts the calls of synchronize(). What was queued before this last changed has run.
  std::uint64_t waits() const { return waits_; }
  void synchronize() {
    device_.synchronize();
    kept_.clear();
    ++waits_;
  }

  // Returns work(). If that throws, perhaps for lack of memory, its buffers are freed first.
  template <class Work>
  auto releasing_on_error(const Work& work) {
    try {
      return work();
    } catch (...) {
      synchronize();
      working_.trim();
      staging_.trim();
      throw;
    }
  }

 private:
  Buffer copy(const Buffer& from, const BufferPool& pool) {
    Buffer to = keep(pool.acquire(from.size()));
    device_.copy(to.data(), keep(from).data(), from.size());
    return to;
  }

  Device& device_;
  BufferPool working_;
  BufferPool staging_;
  std::vector<Buffer> kept_;
  std::uint64_t waits_ = 0;
};

}  // namespace hotrow
