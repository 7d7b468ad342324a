// Built as libcuda.so.1. gpusim replaces the runtime, not the driver, so a program gets here only
// if it has its own copy of the runtime or uses the driver API.
#include <cstdio>
#include <cstdlib>

namespace {

[[noreturn]] void refuse() {
  std::fputs(
      "gpusim: this program called the CUDA driver. It is linked with the static CUDA runtime, or "
      "uses the driver API\n"
      "  or a CUDA library that is not simulated. Link with `-cudart shared` (CMake: "
      "CMAKE_CUDA_RUNTIME_LIBRARY=Shared).\n",
      stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

extern "C" {
void cuInit() { refuse(); }
void cuDriverGetVersion() { refuse(); }
void cuGetProcAddress() { refuse(); }
void cuGetProcAddress_v2() { refuse(); }
}
