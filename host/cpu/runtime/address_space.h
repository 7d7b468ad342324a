// Under `ulimit -v` or `ulimit -d`, tables and helper threads leave some address space free. A save
// needs threads and buffers, so tables that took all of it could never be saved.

#pragma once

#include <cstddef>

namespace hotrow::cpu {

// Returns the bytes of address space that are kept for saves, or 0 if the process has no limit.
std::size_t save_reserve();

// Returns whether that reserve would still be free with `bytes` more in use.
bool leaves_save_reserve(std::size_t bytes);

}  // namespace hotrow::cpu
