// Reads the fat binary that nvcc embeds in a program.
#pragma once

#include <map>

#include "base/basics.h"

namespace gpusim {

struct FatbinContents {
  std::string ptx;  // for the highest architecture the simulated device can run
  int architecture = 0;
  std::map<std::string, u32, std::less<>>
      registers;  // per kernel, when sm_90 machine code is present too
};

// `wrapper` is the argument of __cudaRegisterFatBinary. Fatal if there is no usable PTX.
FatbinContents read_fatbin(const void* wrapper, const std::string& wanted_symbol);

}  // namespace gpusim
