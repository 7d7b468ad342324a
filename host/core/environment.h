#pragma once

#include <cstdlib>
#include <string>

namespace hotrow {

// Empty if the variable is unset.
inline std::string environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

}  // namespace hotrow
