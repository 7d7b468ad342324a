// A Device is a processor with one ordered queue of work: a GPU with a stream, or the CPU, where
// queued work has run by the time the call returns. It must outlive the stores and routers that it
// makes, but not its buffers.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "host/backend/router.h"
#include "host/backend/table_store.h"
#include "host/base/buffer.h"
#include "host/base/buffer_pool.h"
#include "host/base/gpu_sharing.h"
#include "host/rows/row_operations.h"
#include "hotrow/types.h"

namespace hotrow {

// Describes a copy of `count` values, a multiple of four. Both sides are aligned to four values,
// and at least one of them has floats.
struct ValueCopy {
  void* to = nullptr;
  const void* from = nullptr;
  std::uint32_t count = 0;
  Precision to_precision = Precision::kFloat32;
  Precision from_precision = Precision::kFloat32;
};

class Device {
 public:
  virtual ~Device() = default;

  // Returns "cpu" or "cuda:N".
  virtual std::string name() const = 0;
  // The identity is the same in every process that uses this processor, whatever its number there.
  virtual std::string identity() const = 0;
  // The CUDA device number, or -1 for the CPU.
  virtual int ordinal() const = 0;
  bool is_gpu() const { return ordinal() >= 0; }
  virtual Stream stream() const = 0;

  // Three sources of memory for this queue's work. Neither taking a buffer nor releasing one waits
  // for other work on the processor, and a released one is not reused before queued work has run.
  //
  // The device computes in the first two, of which only the second may be handed to a transport.
  // The third is host memory that the device copies quickly to and from.
  virtual BufferPool::Allocate working_memory() const = 0;
  virtual BufferPool::Allocate message_memory() const = 0;
  virtual BufferPool::Allocate staging_memory() const = 0;
  // Device memory for a caller's own streams. Releasing it waits for all work on the processor,
  // which may never end unless a shard goes on serving, so shards and clients must not use it.
  virtual Buffer allocate(std::size_t bytes) const = 0;
  // Returns null for the CPU. The result may outlive the device.
  virtual std::shared_ptr<const GpuSharing> sharing() const = 0;
  // Whether queued work can use this address in place. Throws for another GPU's memory.
  virtual bool owns(const void* address) const = 0;

  // These are queued. Either side of a copy may be host memory.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  // Copies `count` rows of `dim` floats. The strides are in floats too.
  virtual void copy_rows(float* to, std::size_t to_stride, const float* from,
                         std::size_t from_stride, std::size_t count, std::size_t dim) = 0;
  virtual void zero(void* to, std::size_t bytes) = 0;

  // Queues them all as one operation. On a GPU, either side may also be pinned host memory.
  virtual void copy_values(std::span<const ValueCopy> copies) = 0;
  virtual void apply(const RowOperation& operation) = 0;
  virtual void synchronize() = 0;
  // Orders this queue after what `other` holds now, or the reverse, with no wait on the host.
  virtual void run_after(Stream other) = 0;
  virtual void run_before(Stream other) = 0;
  // Whether work on that stream is going into a CUDA graph.
  virtual bool is_capturing(Stream other) const = 0;

  // Captures what `work` queues here into a CUDA graph, and returns a function that queues all of
  // it again. None of it runs until then. The CPU has no graphs, and returns `work` itself.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;

  // Every thread that hotrow owns calls this before it lets another library use the device. It
  // makes this the thread's current device, and lets the thread work while another captures a CUDA
  // graph.
  virtual void bind_thread() const = 0;

  virtual std::unique_ptr<TableStore> make_store(const StoreOptions& options) = 0;
  virtual std::unique_ptr<Router> make_router() = 0;
};

// Copies floats to the host, and waits for the device.
inline std::vector<float> download(Device& device, const float* values, std::size_t count) {
  std::vector<float> copy(count);
  device.copy(copy.data(), values, count * sizeof(float));
  device.synchronize();
  return copy;
}

}  // namespace hotrow
