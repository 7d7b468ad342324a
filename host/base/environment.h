// These functions read environment variables.

#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace hotrow {

// Returns "" if the variable is unset.
inline std::string environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

// Throws InvalidArgument unless the variable, or failing that `if_unset`, is a number of 0 or more.
int count_in(const char* variable, std::optional<int> if_unset = {});

}  // namespace hotrow
