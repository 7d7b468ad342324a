#include "host/base/deadline.h"

#include <fmt/format.h>

namespace hotrow {

std::string describe(Duration duration) {
  return fmt::format("{:g} s", std::chrono::duration<double>(duration).count());
}

}  // namespace hotrow
