#include "host/shard/checkpoints/half_loaded.h"

#include <fmt/format.h>

#include "hotrow/error.h"

namespace hotrow {

void HalfLoaded::require_none() const {
  if (paths_.empty()) return;
  const auto& [title, path] = *paths_.begin();
  throw Unavailable(
      fmt::format("a restore of {} was cut short while it loaded {}, so restore again{}", path,
                  title, title.starts_with("table") ? ", or clear() that table" : ""));
}

}  // namespace hotrow
