#pragma once

#include <map>
#include <optional>

#include "host/backend/memory_budget.h"
#include "host/base/mutex.h"
#include "host/cpu/runtime/pages.h"

namespace hotrow::cpu {

// A store's memory. Small blocks share huge pages, so that a small table neither wastes most of one
// nor goes without. Thread-safe, and must outlive its blocks.
class PagePool {
 public:
  // Starts on 128 bytes.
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
    // Only for a block that has not been written to.
    void zero() const;

   private:
    friend class PagePool;

    MemoryBudget::Charge charge_;
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    // A block has either.
    PagePool* pool_ = nullptr;
    std::optional<Pages> own_pages_;
  };

  // `limit` is as for MemoryBudget.
  explicit PagePool(std::size_t limit) : budget_(limit) {}

  MemoryBudget& budget() { return budget_; }
  const MemoryBudget& budget() const { return budget_; }

  // Throws OutOfMemory.
  Block allocate(std::size_t bytes);
  // The size of the block that allocate() gives, which is what it charges.
  static std::size_t block_size(std::size_t bytes);

  // Returns the pages of freed blocks to the system, for memory that is not the pool's to take.
  void release_free_pages();

 private:
  std::byte* take(std::size_t bytes);
  void give_back(std::byte* data, std::size_t bytes);

  MemoryBudget budget_;
  Mutex mutex_;
  // Both are by address. No free range spans two slabs.
  std::map<std::byte*, Pages> slabs_ HOTROW_GUARDED_BY(mutex_);
  std::map<std::byte*, std::size_t> free_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace hotrow::cpu
