// A Scratch is device memory that grows to the largest request and then stops allocating.

#pragma once

#include <cstddef>
#include <vector>

#include "cuda/runtime/runtime.h"
#include "host/base/buffer.h"

namespace hotrow::gpu {

class Scratch {
 public:
  // Growing discards the contents.
  template <class T>
  T* reserve(const Queue& queue, std::size_t count) {
    if (count * sizeof(T) > buffer_.size()) grow(queue, count * sizeof(T));
    in_graph_ = in_graph_ || queue.is_capturing();
    return buffer_.as<T>();
  }

 private:
  void grow(const Queue& queue, std::size_t bytes);

  Buffer buffer_;
  // Set if a CUDA graph has the buffer's address. It may be replayed, so growth keeps the buffer.
  bool in_graph_ = false;
  std::vector<Buffer> outgrown_;
};

}  // namespace hotrow::gpu
