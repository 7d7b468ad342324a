#include "host/core/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "host/core/host_device.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

constexpr std::size_t kSmallestClass = 4096;
constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;

// Four classes per doubling, so that at most a fifth of a buffer is slack.
std::size_t size_class(std::size_t bytes) {
  return round_up(bytes, std::max(kSmallestClass, std::bit_floor(bytes) / 4));
}

}  // namespace

struct BufferPool::Shelves {
  explicit Shelves(Allocate source) : allocate(std::move(source)) {}

  Buffer take(std::size_t bytes) {
    {
      const std::lock_guard lock(mutex);
      const auto found = idle.lower_bound(bytes);
      if (found != idle.end() && found->first <= 2 * bytes) {
        idle_bytes -= found->first;
        return std::move(idle.extract(found).mapped());
      }
    }
    try {
      return allocate(bytes);
    } catch (const OutOfMemory&) {
      release_idle();
      return allocate(bytes);
    }
  }

  void give_back(const Buffer& buffer) {
    const std::lock_guard lock(mutex);
    if (idle_bytes + buffer.size() > kMaxIdleBytes) return;
    idle_bytes += buffer.size();
    idle.emplace(buffer.size(), buffer);
  }

  void release_idle() {
    const std::lock_guard lock(mutex);
    idle.clear();
    idle_bytes = 0;
  }

  const Allocate allocate;
  std::mutex mutex;
  std::multimap<std::size_t, Buffer> idle;  // guarded by mutex
  std::size_t idle_bytes = 0;               // guarded by mutex
};

BufferPool::BufferPool(Allocate allocate)
    : shelves_(std::make_shared<Shelves>(std::move(allocate))) {}

void BufferPool::trim() const { shelves_->release_idle(); }

Buffer BufferPool::acquire(std::size_t bytes) const {
  if (bytes == 0) return {};
  const Buffer whole = shelves_->take(size_class(bytes));
  const auto give_back = [shelves = shelves_, whole](std::byte*) { shelves->give_back(whole); };
  return {{whole.data(), give_back}, bytes, whole.on_gpu()};
}

}  // namespace hotrow
