// A BlockHeap cuts blocks out of segments, which it frees only when it is destroyed. A returned
// block joins its idle neighbours, and serves any later request that fits. Thread-safe.

#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "host/base/buffer_pool.h"
#include "host/base/mutex.h"

namespace hotrow::gpu {

// The driver maps memory in pages of this size. A block of more than half a page takes whole pages.
inline constexpr std::size_t kPageBytes = std::size_t{2} << 20;

class BlockHeap {
 public:
  // Blocks start at multiples of `alignment` within segments, which are whole pages.
  BlockHeap(BufferPool::Allocate allocate_segment, std::size_t alignment)
      : allocate_segment_(std::move(allocate_segment)), alignment_(alignment) {}

  // Adds a segment if no idle block is large enough. Throws OutOfMemory.
  std::byte* take(std::size_t bytes);
  // Returns null if no idle block is large enough.
  std::byte* take_idle(std::size_t bytes);
  // `bytes` is the size that the block was taken with.
  void give_back(std::byte* block, std::size_t bytes);

  std::size_t largest_idle() const;

 private:
  Buffer make_segment(std::size_t bytes) const;
  void add_idle(std::byte* block, std::size_t bytes) HOTROW_REQUIRES(mutex_);
  void remove_idle(std::byte* block, std::size_t bytes) HOTROW_REQUIRES(mutex_);

  BufferPool::Allocate allocate_segment_;
  std::size_t alignment_;
  std::atomic<std::size_t> total_bytes_ = 0;

  mutable Mutex mutex_;
  std::map<std::byte*, Buffer> segments_ HOTROW_GUARDED_BY(mutex_);
  std::map<std::byte*, std::size_t> idle_by_address_ HOTROW_GUARDED_BY(mutex_);
  std::set<std::pair<std::size_t, std::byte*>> idle_by_size_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace hotrow::gpu
