#include "cuda/runtime/allocator.h"

#include <fmt/format.h>

#include <list>
#include <map>
#include <mutex>

#include "cuda/runtime/background_frees.h"
#include "cuda/runtime/block_heap.h"
#include "host/base/log.h"
#include "host/base/mutex.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// Files are read straight into pinned memory, which O_DIRECT needs to be aligned like this.
constexpr std::size_t kPinnedAlignment = 4096;

void check_allocation(cudaError_t status, int ordinal, std::size_t bytes, const char* kind) {
  if (status == cudaSuccess) return;
  check(status, fmt::format("allocate {} bytes of {} for cuda:{}", bytes, kind, ordinal).c_str());
}

auto freeing_with(cudaError_t (*free)(void*), int ordinal) {
  return [free, ordinal](std::byte* data) {
    const DeviceGuard guard(ordinal, std::nothrow);
    warn_on_failure(free(data), "free memory");
  };
}

Buffer allocate_pinned(int ordinal, std::size_t bytes) {
  const DeviceGuard guard(ordinal);
  void* data = nullptr;
  check_allocation(cudaMallocHost(&data, bytes), ordinal, bytes, "pinned memory");
  return {{static_cast<std::byte*>(data), freeing_with(cudaFreeHost, ordinal)}, bytes, false};
}

using OwnedPool = std::unique_ptr<std::remove_pointer_t<cudaMemPool_t>, Destroy>;

// Returns null on a device without pools, such as some virtual GPUs. The pool is not the device's
// default one, whose settings belong to the program.
OwnedPool make_pool(int ordinal) {
  const DeviceGuard guard(ordinal);
  int has_pools = 0;
  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, ordinal),
        "describe a device");
  if (has_pools == 0) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  return {pool, Destroy{ordinal}};
}

}  // namespace

// Holds the memory that all of the process's allocators on one GPU share. Thread-safe.
class GpuMemory {
 public:
  struct Block {
    std::byte* data;
    std::size_t bytes;
    BlockHeap* heap;  // null if the block came from the pool
  };

  // Freeing memory on one GPU can wait for its peers too, so the memories of all GPUs live for as
  // long as any of them is in use.
  static std::shared_ptr<GpuMemory> of(int ordinal) {
    using ByOrdinal = std::map<int, GpuMemory>;
    static std::mutex mutex;
    static std::weak_ptr<ByOrdinal> in_use;
    const std::lock_guard lock(mutex);
    std::shared_ptr<ByOrdinal> all = in_use.lock();
    if (all == nullptr) in_use = all = std::make_shared<ByOrdinal>();
    return {all, &all->try_emplace(ordinal, ordinal).first->second};
  }

  explicit GpuMemory(int ordinal)
      : ordinal_(ordinal),
        pool_stream_(make_stream(ordinal)),
        pool_(make_pool(ordinal)),
        plain_([ordinal](std::size_t bytes) { return allocate_device(ordinal, bytes); },
               kBlockAlignment),
        pinned_([ordinal](std::size_t bytes) { return allocate_pinned(ordinal, bytes); },
                kPinnedAlignment),
        background_frees_(ordinal) {}

  ~GpuMemory() {
    if (released_.empty()) return;
    const DeviceGuard guard(ordinal_, std::nothrow);
    warn_on_failure(cudaDeviceSynchronize(), "finish queued work");
    for (const Released& each : released_) free(each.block);
  }

  BackgroundFrees& background_frees() { return background_frees_; }

  // Returns null if that kind of memory comes from the pool.
  BlockHeap* heap_of(MemoryKind kind) {
    if (kind == MemoryKind::kPinned) return &pinned_;
    return kind == MemoryKind::kWorking && pool_ != nullptr ? nullptr : &plain_;
  }

  Block take(MemoryKind kind, std::size_t bytes) {
    const DeviceGuard guard(ordinal_);
    reclaim();
    if (BlockHeap* const heap = heap_of(kind)) return {heap->take(bytes), bytes, heap};
    try {
      return {take_from_pool(bytes), bytes, nullptr};
    } catch (const OutOfMemory&) {
      // When the pool is exhausted, idle message memory can still serve the request.
      if (std::byte* const idle = plain_.take_idle(bytes)) return {idle, bytes, &plain_};
      throw;
    }
  }

  // Frees the block once the work that is on `stream` now has run.
  void release(const Block& block, cudaStream_t stream) noexcept {
    const DeviceGuard guard(ordinal_, std::nothrow);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
    if (status != cudaSuccess) return warn_on_failure(status, "release memory");
    try {
      OwnedEvent last_use;
      if (capture == cudaStreamCaptureStatusNone) {
        if (has_finished(stream)) return free(block);
        last_use = make_event(ordinal_);
        check(cudaEventRecord(last_use.get(), stream), "record an event");
      }
      const Lock lock(mutex_);
      released_.push_back({block, std::move(last_use)});
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
  }

  void reclaim() {
    const Lock lock(mutex_);
    if (released_.empty()) return;
    const DeviceGuard guard(ordinal_);
    for (auto each = released_.begin(); each != released_.end();) {
      const bool is_unused = each->last_use != nullptr && has_finished(each->last_use.get());
      if (is_unused) free(each->block);
      each = is_unused ? released_.erase(each) : std::next(each);
    }
  }

 private:
  struct Released {
    Block block;
    // This event follows the last work that may use the block. It is null if that work went into a
    // CUDA graph, which can be replayed at any time.
    OwnedEvent last_use;
  };

  std::byte* take_from_pool(std::size_t bytes) {
    void* data = nullptr;
    const cudaError_t status =
        cudaMallocFromPoolAsync(&data, bytes, pool_.get(), pool_stream_.get());
    // This also gives back what the pool took for an attempt that failed.
    check(cudaStreamSynchronize(pool_stream_.get()), "allocate device memory");
    check_allocation(status, ordinal_, bytes, "device memory");
    return static_cast<std::byte*>(data);
  }

  // The pool's release threshold is zero, so each wait returns its unused pages to the driver.
  void free(const Block& block) noexcept {
    if (block.heap != nullptr) return block.heap->give_back(block.data, block.bytes);
    warn_on_failure(cudaFreeAsync(block.data, pool_stream_.get()), "free memory");
    warn_on_failure(cudaStreamSynchronize(pool_stream_.get()), "free memory");
  }

  int ordinal_;
  // It holds nothing but the pool's operations, so waiting for it waits for no kernel.
  OwnedStream pool_stream_;
  OwnedPool pool_;
  BlockHeap plain_;
  BlockHeap pinned_;
  BackgroundFrees background_frees_;

  Mutex mutex_;
  std::list<Released> released_ HOTROW_GUARDED_BY(mutex_);
};

Allocator::Allocator(int ordinal, SharedStream stream)
    : memory_(GpuMemory::of(ordinal)), stream_(std::move(stream)) {}

Buffer Allocator::allocate(MemoryKind kind, std::size_t bytes) const {
  if (bytes == 0) return {};
  const GpuMemory::Block block = memory_->take(kind, bytes);
  const auto release = [memory = memory_, stream = stream_, block](std::byte* /*data*/) {
    memory->release(block, stream.get());
  };
  return {{block.data, release}, bytes, kind != MemoryKind::kPinned};
}

BufferPool::Allocate Allocator::source(MemoryKind kind) const {
  return [allocator = *this, kind](std::size_t bytes) { return allocator.allocate(kind, bytes); };
}

std::size_t Allocator::largest_idle(MemoryKind kind) const {
  memory_->reclaim();
  const BlockHeap* const heap = memory_->heap_of(kind);
  return heap == nullptr ? 0 : heap->largest_idle();
}

void Allocator::reclaim() const { memory_->reclaim(); }

void Allocator::free_in_background(std::function<void()> free) const noexcept {
  memory_->background_frees().add(std::move(free));
}

Buffer allocate_device(int ordinal, std::size_t bytes) {
  if (bytes == 0) return {};
  const DeviceGuard guard(ordinal);
  void* data = nullptr;
  check_allocation(cudaMalloc(&data, bytes), ordinal, bytes, "device memory");
  return {{static_cast<std::byte*>(data), freeing_with(cudaFree, ordinal)}, bytes, true};
}

}  // namespace hotrow::gpu
