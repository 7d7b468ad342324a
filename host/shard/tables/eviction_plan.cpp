#include "host/shard/tables/eviction_plan.h"

#include <algorithm>
#include <vector>

namespace hotrow {

std::size_t count_idle(const Survey& survey, std::uint32_t least_age) {
  const Sweep sweep{survey.stats.steps, least_age};
  const auto idle = static_cast<std::size_t>(
      std::ranges::count_if(survey.sample, [&](const Usage& row) { return sweep.may_take(row); }));
  return idle == 0 ? 0 : idle * survey.stats.rows / survey.sample.size();
}

std::optional<Sweep> plan_eviction(const Survey& survey, Eviction order, std::uint32_t least_age,
                                   std::size_t needed, std::size_t wanted) {
  const auto& [stats, absent, sample] = survey;
  Sweep sweep{stats.steps, least_age, order};
  std::vector<std::uint64_t> ranks;
  for (const Usage& row : sample) {
    if (sweep.may_take(row)) ranks.push_back(sweep.rank(row));
  }
  if (ranks.empty() || ranks.size() * stats.rows < needed * sample.size()) return std::nullopt;
  if (const std::size_t count = ceil_div(wanted * sample.size(), stats.rows);
      count < ranks.size()) {
    const auto last = ranks.begin() + static_cast<std::ptrdiff_t>(count - 1);
    std::ranges::nth_element(ranks, last);
    sweep.last_rank = *last;
  }
  return sweep;
}

}  // namespace hotrow
