// Reads the fat binary that nvcc embeds in a program. A `wrapper` is the argument of
// __cudaRegisterFatBinary.
#pragma once

#include "ptx/cubin.h"

namespace gpusim {

// The highest architecture that has PTX which the simulated device can run. It is fatal if there is
// none, and the message then names `wanted_symbol`.
int ptx_architecture(const void* wrapper, const std::string& wanted_symbol);
// The PTX for that architecture.
std::string read_ptx(const void* wrapper, const std::string& wanted_symbol);
// The table is empty unless sm_90 machine code is embedded too.
ResourceTable read_resources(const void* wrapper);

}  // namespace gpusim
