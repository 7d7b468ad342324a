// An Upload puts a call's small descriptor arrays in device memory. They travel as kernel
// arguments, which unlike a copy needs no host buffer that outlives the call. Arrays too large
// for one launch's arguments are read from pinned memory, unless that would mean waiting.

#pragma once

#include <cstddef>
#include <cstring>
#include <tuple>
#include <vector>

#include "cuda/runtime/scratch.h"
#include "host/base/host_device.h"

namespace hotrow::gpu {

class Upload {
 public:
  // Returns where each array will be, until the next call.
  template <class... T>
  std::tuple<T*...> operator()(const Queue& queue, const std::vector<T>&... arrays) {
    const std::size_t total = (padded_size(arrays) + ...);
    staged_.assign(total, std::byte{});
    auto* const base = device_.reserve<std::byte>(queue, total);
    std::size_t offset = 0;
    const std::tuple<T*...> placed{place(arrays, base, offset)...};
    send(queue, base);
    return placed;
  }

 private:
  static constexpr std::size_t kAlignment = 8;

  template <class T>
  static std::size_t padded_size(const std::vector<T>& array) {
    static_assert(alignof(T) <= kAlignment);
    return round_up(array.size() * sizeof(T), kAlignment);
  }

  template <class T>
  T* place(const std::vector<T>& array, std::byte* base, std::size_t& offset) {
    if (!array.empty())
      std::memcpy(&staged_[offset], static_cast<const void*>(array.data()),
                  array.size() * sizeof(T));
    T* const placed = reinterpret_cast<T*>(base + offset);
    offset += padded_size(array);
    return placed;
  }

  struct PinnedSlot {
    Buffer memory;
    OwnedEvent last_read;
  };

  void send(const Queue& queue, std::byte* destination);
  // Returns null if queued work has yet to read them all.
  PinnedSlot* idle_slot(const Queue& queue);

  std::vector<std::byte> staged_;
  std::vector<PinnedSlot> slots_;
  Scratch device_;
};

}  // namespace hotrow::gpu
