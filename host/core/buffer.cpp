#include "host/core/buffer.h"

#include <fmt/format.h>

#include <new>

#include "hotrow/error.h"

namespace hotrow {

Buffer allocate_host(std::size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  auto* data = static_cast<std::byte*>(::operator new(bytes, kCacheLine, std::nothrow));
  if (data == nullptr) throw OutOfMemory(fmt::format("the host has no room for {} bytes", bytes));
  return {{data, [](std::byte* owned) { ::operator delete(owned, kCacheLine); }}, bytes, false};
}

}  // namespace hotrow
