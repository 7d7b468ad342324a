// GpuSegments is the GPU memory that the two ends of one connection share. Each end writes payloads
// into segments on its own GPU, and the other's kernels read them there.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "host/base/gpu_sharing.h"
#include "host/base/mutex.h"
#include "transport/local/shared_range.h"

namespace hotrow::transport {

// A segment's handle goes to the peer with the first payload in it. The peer then keeps the segment
// mapped until it hears that this end has freed it. Thread-safe.
class GpuSegments : public std::enable_shared_from_this<GpuSegments> {
 public:
  struct Located {
    SharedRange range;
    FileDescriptor handle;  // closed, unless the peer has yet to get it
  };

  explicit GpuSegments(std::shared_ptr<const GpuSharing> gpu) : gpu_(std::move(gpu)) {}

  // Returns a new segment.
  Buffer allocate(std::size_t bytes);
  // Returns nothing unless the payload lies in one of this end's segments.
  std::optional<Located> locate(const Buffer& payload);
  // Returns the numbers of the segments that this end has freed since the last call.
  std::vector<std::uint64_t> take_freed();

  // Returns the peer's payload. Throws InvalidArgument for a range that is not in a segment which
  // the peer has shared, now or before.
  Buffer map(const SharedRange& range, const FileDescriptor& handle);
  // These unmap one of the peer's segments or all, as soon as no payload in them is held.
  void forget(std::uint64_t segment);
  void forget_all();

 private:
  struct Own {
    std::uint64_t number;
    GpuSharing::Segment segment;
  };

  void free(std::byte* data);

  std::shared_ptr<const GpuSharing> gpu_;
  Mutex mutex_;
  std::uint64_t last_number_ HOTROW_GUARDED_BY(mutex_) = 0;
  std::map<const std::byte*, Own> own_ HOTROW_GUARDED_BY(mutex_);
  std::vector<std::uint64_t> freed_ HOTROW_GUARDED_BY(mutex_);
  std::map<std::uint64_t, Buffer> peers_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace hotrow::transport
