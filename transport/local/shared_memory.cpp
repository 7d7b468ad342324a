#include "transport/local/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "host/base/errors.h"
#include "host/base/host_device.h"
#include "host/base/log.h"
#include "host/base/message.h"
#include "host/base/require.h"

namespace hotrow::transport {
namespace {

// No connection lives to use this up.
constexpr std::uint64_t kHalfBytes = std::uint64_t{1} << 60;
// This is a whole number of pages on every processor.
constexpr std::uint64_t kSegmentAlignment = 64 << 10;
constexpr std::size_t kMappedSegments = 16;
constexpr std::uint64_t kMappedBytes = 256 << 20;
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

std::shared_ptr<SharedMemory> SharedMemory::make() {
  // Passing this limit would bring a signal that ends the process.
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) != 0 || size.rlim_cur != RLIM_INFINITY)
    throw Unavailable("the size of files is limited (ulimit -f)");
  PrivateDescriptor file(memfd_create("hotrow-link", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.is_open() || ftruncate(file.get(), 2 * kHalfBytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    throw Unavailable("cannot make shared memory: " + system_error_text());
  }
  // Some sandboxes' kernels cannot give back a part of such a file.
  if (fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, kSegmentAlignment) != 0 ||
      fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kSegmentAlignment) != 0)
    throw Unavailable("cannot manage shared memory: " + system_error_text());
  return std::make_shared<SharedMemory>(std::move(file), true);
}

std::shared_ptr<SharedMemory> SharedMemory::open(PrivateDescriptor file) {
  struct stat status{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals || fstat(file.get(), &status) != 0 ||
      status.st_size != 2 * kHalfBytes) {
    throw Unavailable("the peer's shared memory is not as agreed");
  }
  return std::make_shared<SharedMemory>(std::move(file), false);
}

SharedMemory::SharedMemory(PrivateDescriptor file, bool has_first_half)
    : file_(std::move(file)), own_start_(has_first_half ? 0 : kHalfBytes) {}

std::byte* SharedMemory::map_segment(Segment segment, int protection) const {
  void* const data = mmap(nullptr, segment.size, protection, MAP_SHARED, file_.get(),
                          static_cast<off_t>(segment.offset));
  if (data == MAP_FAILED)
    throw OutOfMemory(fmt::format("the host has no room for {} bytes", segment.size));
  // If this fails, a forked child merely keeps the file for longer.
  madvise(data, segment.size, MADV_DONTFORK);
  return static_cast<std::byte*>(data);
}

void SharedMemory::pin_for(const std::shared_ptr<const GpuSharing>& gpu) try {
  gpu->pin(allocate(1));
  gpu_ = gpu;
} catch (const Error& error) {
  throw Unavailable(error.what());
}

Buffer SharedMemory::allocate(std::size_t bytes) {
  Lock lock(mutex_);
  const Segment segment{own_start_ + used_, round_up<std::uint64_t>(bytes, kSegmentAlignment)};
  std::byte* const data = map_segment(segment, PROT_READ | PROT_WRITE);
  used_ += segment.size;
  own_segments_.emplace(data, segment);
  lock.unlock();
  Buffer buffer({data, std::bind_front(&SharedMemory::free, shared_from_this())}, bytes, false);
  // A page that could not be had when it was first touched would bring SIGBUS.
  while (fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(segment.offset),
                   static_cast<off_t>(segment.size)) != 0) {
    if (errno != EINTR) throw OutOfMemory(fmt::format("the host has no room for {} bytes", bytes));
  }
  const std::shared_ptr gpu = gpu_.lock();
  return gpu == nullptr ? buffer : gpu->pin(buffer);
}

void SharedMemory::free(std::byte* data) {
  // A forked child has a copy of this object, but neither the file nor the segment.
  if (getpid() != owner_) return;
  const Lock lock(mutex_);
  const Segment segment = own_segments_.extract(data).mapped();
  munmap(data, segment.size);
  freed_.push_back(segment.offset);
  if (!keeps_contents_ &&
      fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(segment.offset), static_cast<off_t>(segment.size)) != 0) {
    log_debug("cannot free shared memory: " + system_error_text());
  }
}

std::optional<SharedRange> SharedMemory::find(const Buffer& payload) const {
  const Lock lock(mutex_);
  const auto after = own_segments_.upper_bound(payload.data());
  if (after == own_segments_.begin()) return std::nullopt;
  const auto& [start, segment] = *std::prev(after);
  return SharedRange::of(payload, segment.offset, start, segment.size);
}

std::vector<std::uint64_t> SharedMemory::take_freed() {
  const Lock lock(mutex_);
  return std::exchange(freed_, {});
}

void SharedMemory::forget(std::uint64_t segment) {
  const Lock lock(mutex_);
  std::erase_if(peer_segments_, [&](const auto& each) { return each.first == segment; });
}

void SharedMemory::keep_contents() {
  const Lock lock(mutex_);
  keeps_contents_ = true;
  peer_segments_.clear();
}

Buffer SharedMemory::map(const SharedRange& range) {
  // An offset before the peer's half wraps round, and so fails too.
  const std::uint64_t in_half = range.segment - (kHalfBytes - own_start_);
  require(range.is_within_segment() && in_half <= kHalfBytes - range.segment_size &&
              in_half % kSegmentAlignment == 0,
          "a payload lies outside the peer's shared memory");
  const Lock lock(mutex_);
  const auto known = std::ranges::find_if(peer_segments_, [&](const auto& each) {
    return each.first == range.segment && each.second.size() == range.segment_size;
  });
  Buffer segment;
  if (known == peer_segments_.end()) {
    const auto unmap = [size = range.segment_size, owner = owner_](std::byte* data) {
      if (getpid() == owner) munmap(data, size);
    };
    const std::shared_ptr gpu = gpu_.lock();
    const int protection = gpu == nullptr ? PROT_READ : PROT_READ | PROT_WRITE;
    segment = {{map_segment({range.segment, range.segment_size}, protection), unmap},
               range.segment_size,
               false};
    if (gpu != nullptr) segment = gpu->pin(segment);
  } else {
    segment = known->second;
    peer_segments_.erase(known);
  }
  if (segment.size() <= kMappedBytes) peer_segments_.emplace_front(range.segment, segment);
  if (peer_segments_.size() > kMappedSegments) peer_segments_.pop_back();
  return segment.slice(range.offset, range.size);
}

}  // namespace hotrow::transport
