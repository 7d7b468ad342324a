#include "host/cpu/table/ranking.h"

#include <array>

#include "host/cpu/table/record_copies.h"

namespace hotrow::cpu {
namespace {

// A tile of scores stays in registers while the columns go by. Each lane has a query of its own, so
// the order of a sum does not depend on the width of the processor's vectors.
constexpr std::size_t kTileRows = 4;
constexpr std::size_t kTileQueries = 16;
constexpr std::size_t kRowsInTask = 256;

using Lanes = std::array<float, kTileQueries>;

// Returns each tile's queries column by column, with zeros for those that the last tile lacks.
std::vector<Lanes> in_tiles(std::span<const float> queries, std::size_t count, std::size_t dim) {
  std::vector<Lanes> columns(ceil_div(count, kTileQueries) * dim);
  for (std::size_t query = 0; query < count; ++query) {
    for (std::size_t at = 0; at < dim; ++at)
      columns[query / kTileQueries * dim + at][query % kTileQueries] = queries[query * dim + at];
  }
  return columns;
}

std::array<Lanes, kTileRows> score_tile(const float* rows, const Lanes* columns, std::size_t dim) {
  std::array<Lanes, kTileRows> sums{};
  for (std::size_t at = 0; at < dim; ++at) {
#pragma GCC unroll 4
    for (std::size_t row = 0; row < kTileRows; ++row) {
#pragma omp simd
      for (std::size_t lane = 0; lane < kTileQueries; ++lane)
        sums[row][lane] += rows[row * dim + at] * columns[at][lane];
    }
  }
  return sums;
}

}  // namespace

std::vector<Candidate> rank_records(const RecordFormat& format, std::span<const Key> keys,
                                    std::span<float* const> records, std::span<const float> queries,
                                    std::span<const ScoredKey> floors, ThreadPool& threads) {
  const std::size_t dim = format.dim;
  const std::vector<Lanes> columns = in_tiles(queries, floors.size(), dim);
  std::vector<std::vector<Candidate>> by_task(ceil_div(keys.size(), kRowsInTask));
  const auto rank_tile = [&](std::size_t first, std::size_t count, const float* rows,
                             std::vector<Candidate>& found) {
    for (std::size_t base = 0; base < floors.size(); base += kTileQueries) {
      const auto sums = score_tile(rows, &columns[base / kTileQueries * dim], dim);
      for (std::size_t query = base; query < std::min(base + kTileQueries, floors.size());
           ++query) {
        for (std::size_t row = 0; row < count; ++row) {
          const ScoredKey scored = ScoredKey::of(sums[row][query - base], keys[first + row]);
          if (!floors[query].beats(scored))
            found.push_back({static_cast<std::uint32_t>(query), scored});
        }
      }
    }
  };
  const std::size_t size = cache_lines(format, keys.size()) * ceil_div(floors.size(), kTileQueries);
  threads.run(by_task.size(), size, [&](std::size_t task) {
    std::vector<float> rows(kTileRows * dim);
    const std::size_t end = std::min((task + 1) * kRowsInTask, keys.size());
    vectorised([&] {
      for (std::size_t first = task * kRowsInTask; first < end; first += kTileRows) {
        const std::size_t count = std::min(kTileRows, end - first);
        for (std::size_t row = 0; row < count; ++row) {
          prefetch(records[std::min(first + row + 2 * kTileRows, end - 1)], format.state_offset);
          load_weights(format, records[first + row], &rows[row * dim]);
        }
        rank_tile(first, count, rows.data(), by_task[task]);
      }
    });
  });
  std::vector<Candidate> all;
  for (const std::vector<Candidate>& some : by_task)
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

}  // namespace hotrow::cpu
