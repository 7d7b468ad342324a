// Table::top_k has each shard search its rows in turns, and merges what they find.

#include <algorithm>

#include "host/base/require.h"
#include "host/client/session.h"
#include "host/rows/best_rows.h"

namespace hotrow {
namespace {

// Asks only the table's home if it has one, since the other shards may have copies of its rows.
std::vector<Candidate> search_shards(Session& session, protocol::TopK request, std::uint32_t home) {
  BestRows best(request.k, request.floors);
  std::vector<std::optional<std::uint64_t>> cursors(session.shard_count());
  for (std::uint32_t shard = 0; shard < cursors.size(); ++shard) {
    if (home == kNoHome || shard == home) cursors[shard] = 0;
  }
  while (std::ranges::any_of(cursors, &std::optional<std::uint64_t>::has_value)) {
    request.floors = best.floors();
    std::vector<std::optional<ControlRequest>> requests(cursors.size());
    for (std::size_t shard = 0; shard < cursors.size(); ++shard) {
      request.cursor = cursors[shard].value_or(0);
      if (cursors[shard]) requests[shard] = ControlRequest{request};
    }
    const std::vector<Message> replies = session.ask_all(std::move(requests));
    for (std::size_t shard = 0; shard < cursors.size(); ++shard) {
      if (!cursors[shard]) continue;
      const auto progress = protocol::decode<protocol::TopKProgress>(replies[shard].head);
      best.add(progress.best);
      cursors[shard] = progress.next_cursor;
      if (progress.next_cursor == 0) cursors[shard].reset();
    }
    check_interruption();
  }
  return best.sorted();
}

// A table gets a home and leaves it only once, so this searches three times at most.
std::vector<Candidate> search_table(Session& session, const TableSpec& spec,
                                    const protocol::TopK& request) {
  for (std::uint32_t home = session.homes().look_up(spec);;) {
    std::vector<Candidate> best = search_shards(session, request, home);
    const std::uint32_t searched = std::exchange(home, session.homes().look_up(spec));
    if (home == searched) return best;
  }
}

}  // namespace

TopK Table::top_k(std::span<const float> queries, std::size_t k, Stream stream) const {
  const TableSpec& spec = declared_->spec;
  require(k >= 1 && k <= kMaxTopK, "{}: k must be from 1 to {}, not {}", spec.title(), kMaxTopK, k);
  require(queries.size() % spec.dim == 0, "{}: {} floats are no whole number of queries of dim {}",
          spec.title(), queries.size(), spec.dim);
  const std::vector<float> all = session_->download<float>(std::array{queries}, stream);
  require(all_finite(all), "{}: a query holds NaN or Inf", spec.title());
  const std::size_t count = all.size() / spec.dim;
  const std::size_t most = std::min(protocol::kMaxQueries,
                                    protocol::kMaxTopKValues / std::max<std::size_t>(k, spec.dim));

  std::vector<std::vector<ScoredKey>> by_query(count);
  for (std::size_t first = 0; first < count; first += most) {
    const std::size_t some = std::min(most, count - first);
    const std::span values = std::span(all).subspan(first * spec.dim, some * spec.dim);
    const protocol::TopK request{spec.id(),
                                 static_cast<std::uint32_t>(k),
                                 {values.begin(), values.end()},
                                 std::vector<ScoredKey>(some)};
    for (const auto& [query, row] : search_table(*session_, spec, request))
      by_query[first + query].push_back(row);
  }
  // A table that is being trained may have had more rows for some queries than for others.
  TopK found{count == 0 ? std::min<std::size_t>(k, size()) : k, {}, {}};
  for (const std::vector<ScoredKey>& best : by_query) found.k = std::min(found.k, best.size());
  for (const std::vector<ScoredKey>& best : by_query) {
    for (const auto& [score, key] : std::span(best).first(found.k)) {
      found.keys.push_back(key);
      found.scores.push_back(score);
    }
  }
  return found;
}

}  // namespace hotrow
