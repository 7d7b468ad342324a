// A Buffer shares ownership of uninitialised host or device memory. Sharing lets a transfer keep
// its buffer alive after the caller has given up waiting.

#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace hotrow {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte> data, std::size_t size, bool on_gpu)
      : data_(std::move(data)), size_(size), on_gpu_(on_gpu) {}

  // Stands for a payload of that size which was discarded as it arrived. It has no bytes to read.
  static Buffer dropped(std::size_t size) { return {nullptr, size, false}; }
  bool is_dropped() const { return data_ == nullptr && size_ != 0; }

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  bool on_gpu() const { return on_gpu_; }

  // Returns a part of this buffer, which keeps the whole of it alive.
  Buffer slice(std::size_t offset, std::size_t size) const {
    return size == 0 ? Buffer() : Buffer({data_, data_.get() + offset}, size, on_gpu_);
  }

  Buffer after(std::size_t offset) const { return slice(offset, size_ - offset); }

  template <class T>
  T* as(std::size_t byte_offset = 0) const {
    return reinterpret_cast<T*>(data_.get() + byte_offset);
  }

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
  bool on_gpu_ = false;
};

// Returns memory aligned to a cache line, or to a huge page if it is large. Throws OutOfMemory.
Buffer allocate_host(std::size_t bytes);

// Returns the machine's memory, or the limit of this process's container if that is lower.
std::size_t usable_host_memory();

// The C library keeps much of what is freed. This returns it to the system, which is slow.
void return_freed_memory();

}  // namespace hotrow
