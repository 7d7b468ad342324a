#include <bit>

#include "cuda/index.cuh"
#include "cuda/table_memory.cuh"

namespace hotrow::gpu {
namespace {

// Small enough for a job with a thousand small tables, and large enough that the chunk addresses
// of a full device stay in L2.
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
constexpr std::uint32_t kFirstBuckets = 16;

}  // namespace

TableMemory::TableMemory(const Queue& queue, const RecordFormat& format, std::uint64_t salt,
                         MemoryBudget& budget)
    : queue_(queue), budget_(&budget), index_{.salt = salt} {
  const std::size_t rows_per_chunk = kChunkBytes / (format.stride * sizeof(float));
  arena_.shift = static_cast<std::uint32_t>(std::bit_width(rows_per_chunk) - 1);
  arena_.stride = format.stride;
  rebuild_index(allocate(kFirstBuckets * sizeof(Bucket)));
}

TableMemory::Allocation TableMemory::allocate(std::size_t bytes) const {
  return {budget_->charge(bytes), allocate_device(queue_.ordinal, bytes)};
}

std::size_t TableMemory::chunk_bytes() const {
  constexpr std::size_t kLineBytes = 128;
  return round_up(sizeof(float) * (arena_.stride + 1) << arena_.shift, kLineBytes);
}

TableMemory::Growth TableMemory::allocate_for(std::size_t rows, double slack) const {
  if (rows > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
  Growth growth;
  if (rows > keys_that_fit(index_.bucket_count)) {
    growth.buckets = allocate(grown_bucket_count(index_, rows, slack) * sizeof(Bucket));
  }
  if (rows > arena_rows()) {
    const std::size_t needed = ceil_div(rows - arena_rows(), std::size_t{1} << arena_.shift);
    const std::size_t count = std::max(needed, share_of(chunks_.size() / 8, slack));
    growth.slab = allocate(count * chunk_bytes());
    growth.chunk_table = allocate_device(queue_.ordinal, (chunks_.size() + count) * sizeof(float*));
  }
  return growth;
}

void TableMemory::grow(Growth growth) {
  if (growth.buckets.buffer.size() != 0) rebuild_index(std::move(growth.buckets));
  if (growth.slab.buffer.size() != 0)
    add_chunks(std::move(growth.slab), std::move(growth.chunk_table));
}

void TableMemory::rebuild_index(Allocation buckets) {
  const IndexRef grown{buckets.buffer.as<Bucket>(),
                       static_cast<std::uint32_t>(buckets.buffer.size() / sizeof(Bucket)),
                       index_.salt};
  queue_.fill(grown.buckets, 0, buckets.buffer.size());
  if (index_.bucket_count != 0) copy_index(queue_, index_, grown);
  queue_.synchronize();
  buckets_ = std::move(buckets);
  index_ = grown;
}

void TableMemory::add_chunks(Allocation slab, Buffer chunk_table) {
  for (std::size_t offset = 0; offset < slab.buffer.size(); offset += chunk_bytes()) {
    chunks_.push_back(slab.buffer.as<float>(offset));
  }
  slabs_.push_back(std::move(slab));
  queue_.copy(chunk_table.data(), static_cast<const void*>(chunks_.data()), chunk_table.size());
  queue_.synchronize();
  chunk_table_ = std::move(chunk_table);
  arena_.chunks = chunk_table_.as<float*>();
}

}  // namespace hotrow::gpu
