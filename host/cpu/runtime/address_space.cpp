#include "host/cpu/runtime/address_space.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

namespace hotrow::cpu {

std::size_t save_reserve() {
  // A save has three threads, each with a stack and 64 MiB that malloc sets aside, and two parts.
  constexpr rlim_t kMostBytes = rlim_t{384} << 20;
  rlim_t least = RLIM_INFINITY;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0) least = std::min(least, limit.rlim_cur);
  }
  return least == RLIM_INFINITY ? 0 : std::min(kMostBytes, least / 4);
}

// Only the kernel knows how much is in use, so this asks it for the memory and touches none.
bool leaves_save_reserve(std::size_t bytes) {
  const std::size_t reserve = save_reserve();
  if (reserve == 0) return true;
  void* const trial = mmap(nullptr, bytes + reserve, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial == MAP_FAILED) return false;
  munmap(trial, bytes + reserve);
  return true;
}

}  // namespace hotrow::cpu
