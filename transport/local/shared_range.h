// The ends of a local link tell each other where a payload lies by a SharedRange.

#pragma once

#include <cstdint>
#include <optional>

#include "host/base/message.h"

namespace hotrow::transport {

// A peer's range must be checked before it is used.
struct SharedRange {
  // Kernels load 16 bytes at a time.
  static constexpr std::uint64_t kAlignment = 16;
  // A pool hands out segments that are up to two and a half times as large as was asked for.
  static constexpr std::uint64_t kMaxSegmentBytes = 3 * kMaxPayloadBytes;

  // Returns nothing unless the payload lies, aligned, in the segment at `start`.
  static std::optional<SharedRange> of(const Buffer& payload, std::uint64_t segment,
                                       const std::byte* start, std::uint64_t segment_size) {
    const SharedRange range{
        segment, segment_size,
        reinterpret_cast<std::uintptr_t>(payload.data()) - reinterpret_cast<std::uintptr_t>(start),
        payload.size()};
    return range.is_within_segment() ? std::optional(range) : std::nullopt;
  }

  bool is_within_segment() const {
    return segment_size <= kMaxSegmentBytes && offset % kAlignment == 0 && offset < segment_size &&
           size <= segment_size - offset;
  }

  // In host memory this is the segment's offset in the shared file, and in a GPU's its number.
  std::uint64_t segment = 0;
  std::uint64_t segment_size = 0;
  // This counts from the start of the segment.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

}  // namespace hotrow::transport
