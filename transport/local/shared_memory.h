// SharedMemory is a file in memory that only the two ends of one connection have. Each end writes
// payloads into segments of its own half, and reads those of the other.

#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "host/base/buffer.h"
#include "host/base/gpu_sharing.h"
#include "host/base/mutex.h"
#include "transport/local/shared_range.h"
#include "transport/private_descriptor.h"

namespace hotrow::transport {

// The file has no name, so it goes when both processes have, however they end. It is sparse, and is
// sealed so that neither end can shrink it under the other. Thread-safe.
class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
 public:
  // Both throw Unavailable. The end that makes the file passes its descriptor to the other.
  static std::shared_ptr<SharedMemory> make();
  static std::shared_ptr<SharedMemory> open(PrivateDescriptor file);
  SharedMemory(PrivateDescriptor file, bool has_first_half);

  int descriptor() const { return file_.get(); }

  // Pins the segments of either end, for as long as the caller keeps `gpu`. Call it before any
  // other use. Throws Unavailable if such memory cannot be pinned.
  void pin_for(const std::shared_ptr<const GpuSharing>& gpu);

  // Returns a new segment, in a part of the file that has never been used. Throws OutOfMemory.
  Buffer allocate(std::size_t bytes);
  // Returns nothing unless the payload lies in one of this end's segments.
  std::optional<SharedRange> find(const Buffer& payload) const;
  // Returns the offsets of the segments that this end has freed since the last call.
  std::vector<std::uint64_t> take_freed();
  // From now on a segment keeps its bytes when this end lets go of it, since the peer may have been
  // stopped while reading them.
  void keep_contents();

  // Returns the peer's payload, which must not be written to. Throws InvalidArgument for a range
  // that is not in the peer's half, and OutOfMemory.
  Buffer map(const SharedRange& range);
  // Unmaps a segment that the peer has freed, whose pages would stay in use while they are pinned.
  void forget(std::uint64_t segment);

 private:
  struct Segment {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  std::byte* map_segment(Segment segment, int protection) const;
  void free(std::byte* data);

  PrivateDescriptor file_;
  std::uint64_t own_start_;
  pid_t owner_ = getpid();
  // It is weak since the GPU frees pinned segments, each of which keeps this object.
  std::weak_ptr<const GpuSharing> gpu_;

  mutable Mutex mutex_;
  std::uint64_t used_ HOTROW_GUARDED_BY(mutex_) = 0;
  bool keeps_contents_ HOTROW_GUARDED_BY(mutex_) = false;
  std::map<const std::byte*, Segment> own_segments_ HOTROW_GUARDED_BY(mutex_);
  std::vector<std::uint64_t> freed_ HOTROW_GUARDED_BY(mutex_);
  // The peer uses a few segments again and again, so those stay mapped, the latest first.
  std::deque<std::pair<std::uint64_t, Buffer>> peer_segments_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace hotrow::transport
