#include "host/base/environment.h"

#include "host/base/require.h"
#include "host/base/text.h"

namespace hotrow {

int count_in(const char* variable, std::optional<int> if_unset) {
  const std::optional<int> count =
      environment(variable).empty() ? if_unset : parse_number<int>(environment(variable));
  require(count.value_or(-1) >= 0, "${} must be a number, not '{}'", variable,
          environment(variable));
  return count.value_or(0);
}

}  // namespace hotrow
