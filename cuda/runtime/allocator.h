// An Allocator provides the memory for one stream, and never waits for other work on the GPU.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cuda/runtime/runtime.h"
#include "host/base/buffer_pool.h"

namespace hotrow::gpu {

enum class MemoryKind : std::uint8_t {
  // Device memory from a pool of the driver's, to which it returns once it is released.
  kWorking,
  // Device memory from cudaMalloc, which UCX can register and share with other processes.
  kMessage,
  // Host memory from cudaMallocHost.
  kPinned,
};

// A block of any kind takes a multiple of this many bytes.
inline constexpr std::size_t kBlockAlignment = 512;

class GpuMemory;

// cudaFree and cudaFreeHost wait for all work on the GPU, which may include an NCCL kernel whose
// peer is waiting for this thread. So message and pinned memory is kept for reuse, by all of the
// process's allocators, until the last of them and of their buffers has gone.
//
// A buffer may outlive its allocator, and be released on any thread. Its memory is reused only once
// the work that was on the stream at that time has run. Thread-safe, and cheap to copy.
class Allocator {
 public:
  using SharedStream = std::shared_ptr<std::remove_pointer_t<cudaStream_t>>;
  Allocator(int ordinal, SharedStream stream);

  // Any stream can use the buffer at once. Throws OutOfMemory.
  Buffer allocate(MemoryKind kind, std::size_t bytes) const;
  BufferPool::Allocate source(MemoryKind kind) const;

  // Returns the size of the largest block that is being kept for reuse.
  std::size_t largest_idle(MemoryKind kind) const;

  // Frees the released buffers whose work has run since. Allocating does so too.
  void reclaim() const;

  // Runs a free that may wait for the GPU, as BackgroundFrees does. It must hold no allocator.
  void free_in_background(std::function<void()> free) const noexcept;

 private:
  std::shared_ptr<GpuMemory> memory_;
  SharedStream stream_;
};

// Returns plain memory from cudaMalloc, for streams that hotrow knows nothing of. Releasing it
// waits for all work on the GPU. Throws OutOfMemory.
Buffer allocate_device(int ordinal, std::size_t bytes);

}  // namespace hotrow::gpu
