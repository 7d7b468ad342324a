// Pages owns zeroed memory on huge pages. On small ones, nearly every random row misses the TLB.

#pragma once

#include <cstddef>
#include <memory>

#include "host/base/buffer.h"

namespace hotrow::cpu {

// A page costs nothing until it is touched. A forked child does not inherit the memory.
class Pages {
 public:
  // Throws OutOfMemory.
  explicit Pages(std::size_t bytes);

  template <class T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }
  std::size_t size() const { return data_.get_deleter().bytes; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* data) const noexcept;
  };

  std::unique_ptr<void, Unmap> data_;
};

}  // namespace hotrow::cpu
