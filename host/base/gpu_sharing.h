// GpuSharing lets a GPU use memory that another process of the same machine has too. The GPU back
// end implements it for the transport, which knows nothing of CUDA.

#pragma once

#include <cstddef>

#include "host/base/buffer.h"
#include "host/base/file_descriptor.h"

namespace hotrow {

// Releasing a buffer does not wait for the GPU's other work, so whoever queues work on a buffer
// must hold it until that work has run. Making or mapping a segment may wait inside the driver.
// Every call may throw OutOfMemory or DeviceError. Thread-safe.
class GpuSharing {
 public:
  // A smaller segment would take as much memory as one of this size.
  static constexpr std::size_t kLeastSegmentBytes = std::size_t{2} << 20;

  // The memory lasts for as long as any process has it or its handle, however the others end.
  struct Segment {
    Buffer memory;
    FileDescriptor handle;
  };

  virtual ~GpuSharing() = default;

  // Returns at least that many bytes on this GPU.
  virtual Segment create(std::size_t bytes) const = 0;
  // Maps a whole segment that another process has created. It fails if this GPU cannot reach it.
  virtual Buffer open(const FileDescriptor& handle, std::size_t bytes) const = 0;
  // Returns the same host memory, which kernels can now use. It must be writable.
  virtual Buffer pin(const Buffer& host_memory) const = 0;
  // Returns when the copy is complete. Either side may be host memory.
  virtual void copy(void* to, const void* from, std::size_t bytes) const = 0;
};

}  // namespace hotrow
