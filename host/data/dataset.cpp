#include "host/data/dataset.h"

#include "host/base/log.h"

namespace hotrow::data {

void SkippedLineLog::note(const std::string& file, std::uint64_t position,
                          const std::function<std::string()>& describe) {
  constexpr std::size_t kLoggedLines = 10;
  const Lock lock(mutex_);
  if (logged_.size() == kLoggedLines || !logged_.emplace(file, position).second) return;
  log_warning("skipping " + describe() +
              (logged_.size() == kLoggedLines ? "; any more are only counted" : ""));
}

}  // namespace hotrow::data
