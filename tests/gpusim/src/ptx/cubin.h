// Reads what ptxas recorded about each kernel in a file of machine code.
#pragma once

#include <map>

#include "base/config.h"

namespace gpusim {

struct KernelResources {
  u32 registers = 0;     // For each thread, or 0 if that is unknown.
  u32 shared_bytes = 0;  // Only the static part.
  u32 local_bytes = 0;
  u32 max_threads = kMaxThreadsPerBlock;  // From __launch_bounds__.
};

// By the kernels' mangled names.
using ResourceTable = std::map<std::string, KernelResources, std::less<>>;

// Adds the kernels of an sm_90 ELF file to the table.
void read_cubin(const std::string& elf, ResourceTable& table);

}  // namespace gpusim
