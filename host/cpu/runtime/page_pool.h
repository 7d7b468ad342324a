// A PagePool supplies a store's memory. Small blocks share huge pages, so that a small table
// neither wastes most of one nor goes without.

#pragma once

#include <map>
#include <optional>

#include "host/backend/memory_budget.h"
#include "host/base/mutex.h"
#include "host/cpu/runtime/pages.h"

namespace hotrow::cpu {

// It is thread-safe, and must outlive its blocks.
class PagePool {
 public:
  // A block is aligned to 128 bytes.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept;
    ~Block();

    template <class T>
    T* as() const {
      return reinterpret_cast<T*>(data_);
    }
    std::size_t size() const { return size_; }
    // The block must not have been written to, since fresh pages are taken to be zero already.
    void zero() const;

   private:
    friend class PagePool;

    MemoryBudget::Charge charge_;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    // A small block belongs to a pool, and a large one has pages of its own.
    PagePool* pool_ = nullptr;
    std::optional<Pages> own_pages_;
  };

  explicit PagePool(std::size_t budget_limit) : budget_(budget_limit) {}

  MemoryBudget& budget() { return budget_; }
  const MemoryBudget& budget() const { return budget_; }

  // Throws OutOfMemory.
  Block allocate(std::size_t bytes);
  // Returns the size of the block that allocate() would give and charge to the budget.
  static std::size_t block_size(std::size_t bytes);

  // Gives the pages of freed blocks back to the system, so that they can be used outside the pool.
  void release_free_pages();

 private:
  std::byte* take(std::size_t bytes);
  void give_back(std::byte* data, std::size_t bytes);

  MemoryBudget budget_;
  Mutex mutex_;
  // Both maps are keyed by starting address. No free range spans two slabs.
  std::map<std::byte*, Pages> slabs_ HOTROW_GUARDED_BY(mutex_);
  std::map<std::byte*, std::size_t> free_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace hotrow::cpu
