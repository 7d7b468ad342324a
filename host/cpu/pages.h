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
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  std::size_t size() const { return size_; }

  // Keeps the contents without copying them, but may move them to another address. If it throws
  // OutOfMemory, nothing has changed.
  void grow(std::size_t bytes, MemoryBudget& budget);

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  std::vector<MemoryBudget::Charge> charges_;
};

}  // namespace hotrow::cpu
