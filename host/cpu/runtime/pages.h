#pragma once

#include <cstddef>
#include <memory>

#include "host/base/buffer.h"

namespace hotrow::cpu {

// Zeroed memory straight from the kernel, on huge pages: on small ones, nearly every random row
// would also miss the TLB. A page costs nothing until it is touched. A forked child has none.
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
