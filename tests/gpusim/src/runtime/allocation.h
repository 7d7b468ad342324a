// What plain and stream-ordered allocation share. Each function fails the current API call if it
// cannot do its work.
#pragma once

#include "base/memory.h"

namespace gpusim {

// Makes an allocation and records it in the statistics. Device memory needs its `backing`; a null
// one means that there was no room.
Allocation& allocate(const char* call, MemoryKind kind, int device, u64 bytes,
                     std::shared_ptr<Backing> backing);

// Finds the allocation that `call`, which frees that kind of memory, was given, and records the
// free in the statistics.
Allocation& allocation_to_free(const char* call, MemoryKind kind, void* pointer);

}  // namespace gpusim
