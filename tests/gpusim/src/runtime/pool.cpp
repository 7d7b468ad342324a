#include "runtime/pool.h"

#include <algorithm>

namespace gpusim {
namespace {

std::vector<Pool*>& all_pools() {
  static auto* pools = new std::vector<Pool*>;
  return *pools;
}

}  // namespace

PoolBlock::PoolBlock(std::shared_ptr<Pool> pool, u64 bytes)
    : pool_(std::move(pool)), bytes_(bytes) {
  pool_->used_ += bytes;
  pool_->most_used = std::max(pool_->most_used, pool_->used_);
}

PoolBlock::~PoolBlock() {
  if (std::erase(pool_->being_freed_, this) == 0) pool_->used_ -= bytes_;
  if (pool_->closed_) pool_->trim(0);
}

void PoolBlock::begin_free(const Stream& stream) {
  if (free_task_) return;  // The second free is reported when it runs.
  free_task_ = stream.end.task;
  free_stream_ = stream.id;
  pool_->used_ -= bytes_;
  pool_->being_freed_.push_back(this);
}

Pool::Pool(int device, u64 max_bytes)
    : device(device),
      max_bytes_(max_bytes == 0
                     ? config().memory_bytes
                     : align_up(std::min(max_bytes, config().memory_bytes), kChunkBytes)),
      reservation_(device) {
  all_pools().push_back(this);
}

Pool::~Pool() { std::erase(all_pools(), this); }

u64 Pool::being_freed(const Stream* stream) const {
  u64 total = 0;
  for (const PoolBlock* block : being_freed_)
    if (stream == nullptr || block->free_stream_ == stream->id) total += block->bytes_;
  return total;
}

std::vector<TaskPtr> Pool::take_over(u64 bytes, const Stream* stream) {
  std::vector<TaskPtr> frees;
  for (PoolBlock* block : being_freed_) {
    const u64 taken = std::min(bytes, block->bytes_);
    if (taken == 0 || (stream != nullptr && block->free_stream_ != stream->id)) continue;
    block->bytes_ -= taken;
    bytes -= taken;
    frees.push_back(block->free_task_);
  }
  return frees;
}

std::shared_ptr<PoolBlock> Pool::allocate(u64 bytes, Stream& stream) {
  if (bytes > max_bytes_) return nullptr;
  bytes = align_up(bytes, kBlockAlignment);
  const bool captured = stream.end.capture != nullptr;  // A graph may run before any pending free.
  const u64 from_this_stream = captured ? 0 : std::min(bytes, being_freed(&stream));
  const u64 needed = used_ + being_freed(nullptr) + bytes - from_this_stream;
  const auto largest_size = [&] {
    return std::min(max_bytes_, reserved() + unreserved_bytes(device));
  };
  if (needed > largest_size()) trim_all(device);

  const u64 from_other_streams = needed - std::min(needed, largest_size());
  const bool may_wait = allows_internal_dependencies && !captured;
  if (from_other_streams > (may_wait ? being_freed(nullptr) - from_this_stream : 0)) return nullptr;
  take_over(from_this_stream, &stream);
  if (from_other_streams > 0) follow(stream, take_over(from_other_streams, nullptr));

  if (needed > reserved())
    reservation_.resize(std::min(align_up(needed, kChunkBytes), largest_size()));
  most_reserved = std::max(most_reserved, reserved());
  return std::make_shared<PoolBlock>(shared_from_this(), bytes);
}

void Pool::trim(u64 kept_bytes) {
  if (kept_bytes >= reserved()) return;
  const u64 needed = std::max(kept_bytes, used_ + being_freed(nullptr));
  reservation_.resize(std::min(reserved(), align_up(needed, kChunkBytes)));
}

void Pool::close() {
  closed_ = true;
  trim(0);
}

void Pool::trim_all_to_thresholds() {
  for (Pool* pool : all_pools()) pool->trim(pool->release_threshold);
}

void Pool::trim_all(int device) {
  for (Pool* pool : all_pools())
    if (pool->device == device) pool->trim(0);
}

}  // namespace gpusim
