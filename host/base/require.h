// require() checks what users give. This header includes fmt, so no .cu file may include it.

#pragma once

#include <fmt/format.h>

#include "hotrow/error.h"

namespace hotrow {

template <class... Values>
void require(bool holds, fmt::format_string<Values...> problem, Values&&... values) {
  if (!holds) throw InvalidArgument(fmt::format(problem, std::forward<Values>(values)...));
}

// Returns false for NaN.
inline bool within(double value, double low, double high) { return value >= low && value <= high; }

}  // namespace hotrow
