#include "cuda/runtime/allocator.h"
#include "cuda/runtime/launch.cuh"
#include "cuda/table/ranking.cuh"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

constexpr std::uint32_t kFirstCapacity = 1U << 16;

struct Ranking {
  ListedRows listed;
  const float* columns;  // the queries, transposed
  const ScoredKey* floors;
  std::uint32_t queries;
  // The count may exceed the capacity.
  Candidate* found;
  std::uint32_t* count;
  std::uint32_t capacity;
};

// A thread scores one row for one query. Its neighbours have the same row and the next queries.
__global__ void find_candidates(Ranking ranking) {
  const ListedRows& listed = ranking.listed;
  for_each_index(listed.count * ranking.queries, [&](std::uint32_t pair) {
    const std::uint32_t i = pair / ranking.queries;
    const std::uint32_t query = pair % ranking.queries;
    const float* const record = listed.arena.record(listed.rows[i]);
    float sum = 0;
    for (std::uint32_t at = 0; at < listed.format.dim; ++at)
      sum += listed.format.load(record, at) * ranking.columns[at * ranking.queries + query];
    const ScoredKey scored = ScoredKey::of(sum, listed.keys[i]);
    if (ranking.floors[query].beats(scored)) return;
    const std::uint32_t place = atomicAdd(ranking.count, 1);
    if (place < ranking.capacity) ranking.found[place] = {query, scored};
  });
}

template <class T>
Buffer upload(const Queue& queue, std::span<const T> values) {
  Buffer placed = queue.allocator->allocate(MemoryKind::kWorking, values.size_bytes());
  queue.copy(placed.data(), values.data(), placed.size());
  return placed;
}

}  // namespace

std::vector<Candidate> rank_rows(const Queue& queue, const ListedRows& listed,
                                 std::span<const float> queries,
                                 std::span<const ScoredKey> floors) {
  const std::uint64_t pairs = std::uint64_t{listed.count} * floors.size();
  if (pairs > kMaxRows) throw InternalError("too many rows are to be ranked at once");
  std::vector<float> transposed(queries.size());
  for (std::size_t i = 0; i < queries.size(); ++i)
    transposed[i % listed.format.dim * floors.size() + i / listed.format.dim] = queries[i];
  const Buffer columns = upload<float>(queue, transposed);
  const Buffer placed_floors = upload(queue, floors);
  const Buffer counter = queue.allocator->allocate(MemoryKind::kWorking, sizeof(std::uint32_t));

  // Few rows pass the floors. If more do than there was room for, the kernel runs again.
  for (std::uint32_t capacity = kFirstCapacity, count = 0;; capacity = count) {
    const Buffer found =
        queue.allocator->allocate(MemoryKind::kWorking, capacity * sizeof(Candidate));
    queue.fill(counter.data(), 0, counter.size());
    launch(queue, find_candidates, grid_for(pairs),
           Ranking{listed, columns.as<float>(), placed_floors.as<ScoredKey>(),
                   static_cast<std::uint32_t>(floors.size()), found.as<Candidate>(),
                   counter.as<std::uint32_t>(), capacity});
    queue.copy(&count, counter.data(), sizeof count);
    queue.synchronize();
    if (count > capacity) continue;
    std::vector<Candidate> candidates(count);
    queue.copy(candidates.data(), found.data(), count * sizeof(Candidate));
    queue.synchronize();
    return candidates;
  }
}

}  // namespace hotrow::gpu
