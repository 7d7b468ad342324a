#include "host/cpu/runtime/page_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "host/base/host_device.h"

namespace hotrow::cpu {
namespace {

constexpr std::size_t kAlignment = 128;
constexpr std::size_t kSlabBytes = std::size_t{64} << 20;
// A block of at least this size wastes little by being rounded up to whole huge pages.
constexpr std::size_t kOwnPagesBytes = 4 * kHugePage;

}  // namespace

PagePool::Block& PagePool::Block::operator=(Block&& other) noexcept {
  std::swap(charge_, other.charge_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(pool_, other.pool_);
  std::swap(own_pages_, other.own_pages_);
  return *this;
}

PagePool::Block::~Block() {
  if (pool_ != nullptr) pool_->give_back(data_, size_);
}

void PagePool::Block::zero() const {
  if (pool_ != nullptr) std::memset(data_, 0, size_);
}

PagePool::Block PagePool::allocate(std::size_t bytes) {
  Block block;
  block.size_ = block_size(bytes);
  block.charge_ = budget_.charge(block.size_);
  if (bytes >= kOwnPagesBytes) {
    block.data_ = block.own_pages_.emplace(block.size_).as<std::byte>();
  } else {
    block.data_ = take(block.size_);
    block.pool_ = this;
  }
  return block;
}

std::size_t PagePool::block_size(std::size_t bytes) {
  return round_up(bytes, bytes >= kOwnPagesBytes ? kHugePage : kAlignment);
}

void PagePool::release_free_pages() {
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  const Lock lock(mutex_);
  for (const auto& [start, bytes] : free_) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    const std::uintptr_t first = round_up(address, page);
    const std::uintptr_t end = (address + bytes) / page * page;
    if (first < end) madvise(start + (first - address), end - first, MADV_DONTNEED);
  }
}

// Takes the tightest fit, so the holes that outgrown indexes leave are filled before new pages.
std::byte* PagePool::take(std::size_t bytes) {
  const Lock lock(mutex_);
  auto best = std::ranges::min_element(
      free_, {}, [&](const auto& range) { return std::pair(range.second < bytes, range.second); });
  if (best == free_.end() || best->second < bytes) {
    Pages slab(kSlabBytes);
    auto* const start = slab.as<std::byte>();
    slabs_.emplace(start, std::move(slab));
    best = free_.emplace(start, kSlabBytes).first;
  }
  auto range = free_.extract(best);
  std::byte* const taken = range.key();
  range.key() += bytes;
  range.mapped() -= bytes;
  if (range.mapped() != 0) free_.insert(std::move(range));
  return taken;
}

void PagePool::give_back(std::byte* data, std::size_t bytes) {
  const Lock lock(mutex_);
  auto freed = free_.emplace(data, bytes).first;
  const auto join_next = [&](auto range) HOTROW_REQUIRES(mutex_) {
    const auto next = std::next(range);
    if (next == free_.end() || range->first + range->second != next->first ||
        slabs_.contains(next->first)) {
      return false;
    }
    range->second += next->second;
    free_.erase(next);
    return true;
  };
  join_next(freed);
  if (freed != free_.begin()) {
    const auto previous = std::prev(freed);
    if (join_next(previous)) freed = previous;
  }
  if (freed->second != kSlabBytes) return;
  slabs_.erase(freed->first);
  free_.erase(freed);
}

}  // namespace hotrow::cpu
