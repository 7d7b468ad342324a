#include "host/data/order/pass.h"

#include <utility>

namespace hotrow::data {

WindowEnds meet_when_ready(const PassOptions& options, const PieceCount& count,
                           const std::function<bool(Duration)>& is_ready,
                           const std::function<WindowEnds()>& take) {
  constexpr Duration kBetweenMeetings{100};
  std::optional<WindowEnds> own;
  for (std::uint64_t seen = count;;) {
    if (!own && is_ready(kBetweenMeetings)) own = take();
    const std::uint64_t before = std::exchange(seen, count);
    if (!own && seen == before) continue;
    if (std::optional<WindowEnds> all = options.exchange(own)) return *std::move(all);
  }
}

}  // namespace hotrow::data
