// Under `ulimit -v` or `ulimit -d`, tables that took all there is could never be saved, since a
// save needs threads and buffers. So tables, and the threads that only speed them up, leave some.

#pragma once

#include <cstddef>

namespace hotrow::cpu {

// The bytes of address space that are left for saves, or 0 if the process has no such limit.
std::size_t save_reserve();

// Whether that reserve would still be free with `bytes` more in use.
bool leaves_save_reserve(std::size_t bytes);

}  // namespace hotrow::cpu
