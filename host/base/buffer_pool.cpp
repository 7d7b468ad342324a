#include "host/base/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <map>

#include "host/base/host_device.h"
#include "host/base/mutex.h"
#include "host/base/peak_use.h"
#include "hotrow/error.h"

namespace hotrow {
namespace {

constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;

// There are four classes per doubling, so that at most a fifth of a buffer is slack.
std::size_t size_class(std::size_t bytes, std::size_t least) {
  return round_up(bytes, std::max(least, std::bit_floor(bytes) / 4));
}

}  // namespace

struct BufferPool::State {
  State(Allocate source, std::size_t least) : allocate(std::move(source)), least_bytes(least) {}

  Buffer take(std::size_t bytes) {
    {
      const Lock lock(mutex);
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

  void note_taken(const Buffer& buffer) {
    const Lock lock(mutex);
    lent_bytes += buffer.size();
  }

  void give_back(const Buffer& buffer) {
    const Lock lock(mutex);
    use.note(lent_bytes);
    lent_bytes -= buffer.size();
    if (idle_bytes + buffer.size() > max_idle_bytes) return;
    idle_bytes += buffer.size();
    idle.emplace(buffer.size(), buffer);
  }

  void release_idle() {
    // Freeing is slow, so it comes after the lock is released.
    std::multimap<std::size_t, Buffer> freed;
    const Lock lock(mutex);
    freed.swap(idle);
    idle_bytes = 0;
  }

  bool is_stale() {
    const Lock lock(mutex);
    use.note(lent_bytes);
    return use.take_if_stale();
  }

  const Allocate allocate;
  const std::size_t least_bytes;
  Mutex mutex;
  std::multimap<std::size_t, Buffer> idle HOTROW_GUARDED_BY(mutex);
  std::size_t idle_bytes HOTROW_GUARDED_BY(mutex) = 0;
  std::size_t lent_bytes HOTROW_GUARDED_BY(mutex) = 0;
  std::size_t max_idle_bytes HOTROW_GUARDED_BY(mutex) = kMaxIdleBytes;
  PeakUse use HOTROW_GUARDED_BY(mutex);
};

BufferPool::BufferPool(Allocate allocate, std::size_t least_bytes)
    : state_(std::make_shared<State>(std::move(allocate), least_bytes)) {}

void BufferPool::trim() const { state_->release_idle(); }

void BufferPool::trim_if_stale() const {
  if (!state_->is_stale()) return;
  trim();
  return_freed_memory();
}

void BufferPool::stop_recycling() const {
  {
    const Lock lock(state_->mutex);
    state_->max_idle_bytes = 0;
  }
  trim();
}

std::size_t BufferPool::bytes() const {
  const Lock lock(state_->mutex);
  return state_->lent_bytes + state_->idle_bytes;
}

Buffer BufferPool::acquire(std::size_t bytes) const {
  if (bytes == 0) return {};
  const Buffer whole = state_->take(size_class(bytes, state_->least_bytes));
  state_->note_taken(whole);
  const auto give_back = [state = state_, whole](std::byte*) { state->give_back(whole); };
  Buffer lent({whole.data(), give_back}, bytes, whole.on_gpu());
  trim_if_stale();
  return lent;
}

}  // namespace hotrow
