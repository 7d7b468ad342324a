#pragma once

#include <cstddef>
#include <vector>

#include "host/core/memory_budget.h"

namespace hotrow::cpu {

// Zeroed memory straight from the kernel, on huge pages once it is large enough: on small ones,
// nearly every random row would also miss the TLB. Pages cost nothing until they are touched.
class Pages {
 public:
  Pages() = default;
  // Charges the budget for all but `charged` bytes, those of the pages that will move in. Throws
  // OutOfMemory.
  Pages(std::size_t bytes, MemoryBudget& budget, std::size_t charged = 0);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  std::size_t size() const { return size_; }

  // Takes over the address and size of fresh, larger pages, keeping the contents with no copying.
  void move_into(Pages larger);

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  std::vector<MemoryBudget::Charge> charges_;
};

}  // namespace hotrow::cpu
