// A module is a library that is loaded only when it is needed, since what it links is large.

#pragma once

#include <string>

namespace hotrow {

// Loads lib/hotrow/libNAME.so, from beside the program's folder, and returns what its function
// NAME_module does. Throws IoError.
const void* load_module_entry(const std::string& name);

template <class Module>
const Module& load_module(const std::string& name) {
  return *static_cast<const Module*>(load_module_entry(name));
}

}  // namespace hotrow
