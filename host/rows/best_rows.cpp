#include "host/rows/best_rows.h"

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {

void BestRows::add(std::span<const Candidate> candidates) {
  for (const auto& [query, row] : candidates) {
    require(query < floors_.size(), "a message is malformed: there is no query {}", query);
    if (floors_[query].beats(row)) continue;
    std::vector<ScoredKey>& best = by_query_[query];
    if (best.size() == k_) {
      std::ranges::pop_heap(best, &ScoredKey::beats);
      best.pop_back();
    }
    best.push_back(row);
    std::ranges::push_heap(best, &ScoredKey::beats);
    if (best.size() == k_) floors_[query] = best.front();
  }
}

std::vector<Candidate> BestRows::sorted() const {
  std::vector<Candidate> all;
  for (std::uint32_t query = 0; query < by_query_.size(); ++query) {
    std::vector<ScoredKey> best = by_query_[query];
    std::ranges::sort_heap(best, &ScoredKey::beats);
    for (const ScoredKey& row : best) all.push_back({query, row});
  }
  return all;
}

}  // namespace hotrow
