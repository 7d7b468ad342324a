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
  rebuild_index(kFirstBuckets);
}

TableMemory::Allocation TableMemory::allocate(std::size_t bytes) const {
  return {budget_->charge(bytes), allocate_device(queue_.ordinal, bytes)};
}

void TableMemory::reserve(std::size_t rows) {
  if (rows > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
  if (rows > keys_that_fit(index_.bucket_count)) {
    grow_generously(
        buckets_needed(rows), 2 * std::size_t{index_.bucket_count},
        [&](std::size_t buckets) { rebuild_index(static_cast<std::uint32_t>(buckets)); });
  }
  if (rows > arena_rows()) {
    const std::size_t needed = ceil_div(rows - arena_rows(), std::size_t{1} << arena_.shift);
    grow_generously(needed, chunks_.size() / 8, [&](std::size_t count) { add_chunks(count); });
  }
}

void TableMemory::rebuild_index(std::uint32_t bucket_count) {
  Allocation buckets = allocate(bucket_count * sizeof(Bucket));
  const IndexRef grown{buckets.buffer.as<Bucket>(), bucket_count, index_.salt};
  queue_.fill(grown.buckets, 0, buckets.buffer.size());
  if (index_.bucket_count != 0) copy_index(queue_, index_, grown);
  queue_.synchronize();
  buckets_ = std::move(buckets);
  index_ = grown;
}

void TableMemory::add_chunks(std::size_t count) {
  constexpr std::size_t kLineFloats = 32;
  const std::size_t chunk_floats =
      round_up((std::size_t{arena_.stride} + 1) << arena_.shift, kLineFloats);
  Allocation slab = allocate(count * chunk_floats * sizeof(float));
  std::vector<float*> chunks = chunks_;
  for (std::size_t i = 0; i < count; ++i) {
    chunks.push_back(slab.buffer.as<float>() + i * chunk_floats);
  }
  Buffer table = allocate_device(queue_.ordinal, chunks.size() * sizeof(float*));
  queue_.copy(table.data(), static_cast<const void*>(chunks.data()), table.size());
  queue_.synchronize();
  slabs_.push_back(std::move(slab));
  chunks_ = std::move(chunks);
  chunk_table_ = std::move(table);
  arena_.chunks = chunk_table_.as<float*>();
}

}  // namespace hotrow::gpu
