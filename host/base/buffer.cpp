#include "host/base/buffer.h"

#include <fmt/format.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <new>

#include "hotrow/error.h"

namespace hotrow {

Buffer allocate_host(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  const bool is_large = bytes >= 4 * kHugePage;
  const std::align_val_t alignment{is_large ? kHugePage : kCacheLine};
  auto* data = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
  if (data == nullptr) throw OutOfMemory(fmt::format("the host has no room for {} bytes", bytes));
  if (is_large) madvise(data, bytes, MADV_HUGEPAGE);  // only advice
  const auto release = [alignment](std::byte* owned) { ::operator delete(owned, alignment); };
  return {{data, release}, bytes, false};
}

std::size_t usable_host_memory() {
  static const std::size_t bytes = [] {
    const auto installed =
        static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    std::size_t limit = 0;
    return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(installed, limit)
                                                               : installed;
  }();
  return bytes;
}

void return_freed_memory() { malloc_trim(0); }

}  // namespace hotrow
