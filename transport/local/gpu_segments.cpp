#include "transport/local/gpu_segments.h"

#include <functional>
#include <utility>

#include "host/base/require.h"

namespace hotrow::transport {
namespace {

// A pool keeps at most 512 segments idle, and far fewer are in use.
constexpr std::size_t kMaxPeerSegments = 1024;

}  // namespace

Buffer GpuSegments::allocate(std::size_t bytes) {
  GpuSharing::Segment segment = gpu_->create(bytes);
  std::byte* const data = segment.memory.data();
  {
    const Lock lock(mutex_);
    own_.emplace(data, Own{++last_number_, std::move(segment)});
  }
  return {{data, std::bind_front(&GpuSegments::free, shared_from_this())}, bytes, true};
}

void GpuSegments::free(std::byte* data) {
  const Lock lock(mutex_);
  freed_.push_back(own_.extract(data).mapped().number);
}

std::optional<GpuSegments::Located> GpuSegments::locate(const Buffer& payload) {
  const Lock lock(mutex_);
  const auto after = own_.upper_bound(payload.data());
  if (after == own_.begin()) return std::nullopt;
  auto& [start, own] = *std::prev(after);
  const auto range = SharedRange::of(payload, own.number, start, own.segment.memory.size());
  if (!range) return std::nullopt;
  return Located{*range, std::exchange(own.segment.handle, {})};
}

std::vector<std::uint64_t> GpuSegments::take_freed() {
  const Lock lock(mutex_);
  return std::exchange(freed_, {});
}

Buffer GpuSegments::map(const SharedRange& range, const FileDescriptor& handle) {
  constexpr const char* kOutside = "a payload lies outside the peer's shared memory";
  require(range.is_within_segment(), "{}", kOutside);
  const Lock lock(mutex_);
  if (handle.is_open()) {
    require(peers_.size() < kMaxPeerSegments, "the peer shares too many segments");
    peers_.insert_or_assign(range.segment, gpu_->open(handle, range.segment_size));
  }
  const auto found = peers_.find(range.segment);
  require(found != peers_.end() && found->second.size() == range.segment_size, "{}", kOutside);
  return found->second.slice(range.offset, range.size);
}

void GpuSegments::forget(std::uint64_t segment) {
  const Lock lock(mutex_);
  peers_.erase(segment);
}

void GpuSegments::forget_all() {
  const Lock lock(mutex_);
  peers_.clear();
}

}  // namespace hotrow::transport
