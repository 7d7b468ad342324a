// What cudaGetDriverEntryPoint knows of a driver function.
#pragma once

#include <span>
#include <string_view>

namespace gpusim {

struct EntryPoint {
  std::string_view name;
  unsigned first_version;
  void* function;
};

std::span<const EntryPoint> virtual_memory_functions();

}  // namespace gpusim
