#include <bit>

#include "cuda/index.cuh"
#include "cuda/table_memory.cuh"

namespace hotrow::gpu {
namespace {

// Small enough for a job with a thousand small tables, and large enough that the chunk addresses
// of a full device stay in L2. A small budget gets smaller ones.
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
constexpr std::size_t kLeastChunksInBudget = 512;
constexpr std::size_t kLeastChunkRows = 4;
constexpr std::uint32_t kFirstBuckets = 16;

// What records leave of the device for each row's share of an index, which may have just doubled.
constexpr std::size_t kIndexBytesPerRow = 48;

}  // namespace

TableMemory::TableMemory(const Queue& queue, const RecordFormat& format, std::uint64_t salt,
                         Budgets& budgets)
    : queue_(queue),
      budgets_(&budgets),
      is_tracked_(format.keeps_usage || budgets.has_host_tier()),
      load_(IndexLoad::of(format.keeps_usage)),
      index_{.salt = salt} {
  const std::size_t limit = budgets.device.limit();
  const std::size_t bytes =
      limit == 0 ? kChunkBytes : std::min(kChunkBytes, limit / kLeastChunksInBudget);
  const std::size_t rows = std::max(kLeastChunkRows, bytes / (format.stride * sizeof(float)));
  arena_.shift = static_cast<std::uint32_t>(std::bit_width(rows) - 1);
  arena_.stride = format.stride;
  rebuild_index(allocate_index(load_.keys_that_fit(kFirstBuckets - 1), 0));
}

TableMemory::Allocation TableMemory::allocate(std::size_t bytes, bool on_host) const {
  if (on_host) return {budgets_->host.charge(bytes), allocate_pinned(queue_.ordinal, bytes)};
  return {budgets_->device.charge(bytes), allocate_device(queue_.ordinal, bytes)};
}

// An index in host memory is slow, but works.
TableMemory::Allocation TableMemory::allocate_index(std::size_t rows, double slack) const {
  const auto bytes = [&](double spare) {
    return load_.grown_count(index_.bucket_count, rows, spare) * sizeof(Bucket);
  };
  const std::size_t room = budgets_->device.remaining();
  if (!budgets_->has_host_tier() || bytes(slack) <= room) return allocate(bytes(slack), false);
  return bytes(slack / 4) <= room ? allocate(bytes(slack / 4), false)
                                  : allocate(bytes(slack), true);
}

std::size_t TableMemory::chunk_bytes() const {
  constexpr std::size_t kLineBytes = 128;
  const std::size_t row_bytes =
      sizeof(float) * (arena_.stride + 1) + (is_tracked_ ? sizeof(Usage) : 0);
  return round_up(row_bytes << arena_.shift, kLineBytes);
}

// Records leave room for the indexes of all the rows that both tiers could hold, up to half.
std::size_t TableMemory::chunks_left_for_gpu() const {
  if (gpu_chunks_ != chunks_.size()) return 0;
  const std::size_t limit = budgets_->device.limit();
  const std::size_t rows = (limit + budgets_->host.limit()) / chunk_bytes() << arena_.shift;
  const std::size_t for_indexes = std::min(limit / 2, rows * kIndexBytesPerRow);
  const std::size_t room =
      budgets_->device.remaining() + std::min(budgets_->indexes.used(), for_indexes);
  return room > for_indexes ? (room - for_indexes) / chunk_bytes() : 0;
}

TableOccupancy TableMemory::occupancy(std::size_t free_bytes) const {
  TableOccupancy own{.bytes = gpu_chunks_ * chunk_bytes(),
                     .host_bytes = (chunks_.size() - gpu_chunks_) * chunk_bytes()};
  (buckets_.buffer.on_gpu() ? own.bytes : own.host_bytes) += buckets_.buffer.size();
  const auto rows_within = [&](std::size_t bytes) {
    return load_.rows_within(bytes - std::min(bytes, chunk_bytes()), chunk_bytes() >> arena_.shift);
  };
  if (budgets_->has_host_tier()) {
    own.gpu_rows = gpu_rows();
    own.rows_that_fit = gpu_rows() + rows_within(own.host_bytes + budgets_->host.remaining());
  } else {
    own.rows_that_fit = rows_within(own.bytes + free_bytes);
  }
  own.rows_that_fit = std::min<std::size_t>(std::max(own.rows_that_fit, capacity()), kMaxRows);
  return own;
}

TableMemory::Growth TableMemory::allocate_for(std::size_t rows, double slack) const {
  if (rows > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
  Growth growth;
  if (rows > load_.keys_that_fit(index_.bucket_count)) growth.buckets = allocate_index(rows, slack);
  if (rows > arena_rows()) {
    const std::size_t needed = ceil_div(rows - arena_rows(), std::size_t{1} << arena_.shift);
    const std::size_t count = std::max(needed, share_of(chunks_.size() / 8, slack));
    const std::size_t on_gpu =
        budgets_->has_host_tier() ? std::min(count, chunks_left_for_gpu()) : count;
    growth.slab = allocate(on_gpu * chunk_bytes(), false);
    growth.host_slab = allocate((count - on_gpu) * chunk_bytes(), true);
    growth.chunk_table = allocate_device(queue_.ordinal, (chunks_.size() + count) * sizeof(float*));
  }
  return growth;
}

void TableMemory::grow(Growth growth) {
  if (growth.buckets.buffer.size() != 0) rebuild_index(std::move(growth.buckets));
  if (growth.chunk_table.size() != 0) add_chunks(std::move(growth));
}

void TableMemory::rebuild_index(Allocation buckets) {
  const IndexRef grown{buckets.buffer.as<Bucket>(),
                       static_cast<std::uint32_t>(buckets.buffer.size() / sizeof(Bucket)),
                       index_.salt};
  queue_.fill(grown.buckets, 0, buckets.buffer.size());
  if (index_.bucket_count != 0) copy_index(queue_, index_, grown);
  queue_.synchronize();
  index_count_ = budgets_->indexes.charge(buckets.buffer.on_gpu() ? buckets.buffer.size() : 0);
  buckets_ = std::move(buckets);
  index_ = grown;
}

void TableMemory::add_chunks(Growth growth) {
  gpu_chunks_ += growth.slab.buffer.size() / chunk_bytes();
  for (Allocation* const slab : {&growth.slab, &growth.host_slab}) {
    for (std::size_t offset = 0; offset < slab->buffer.size(); offset += chunk_bytes())
      chunks_.push_back(slab->buffer.as<float>(offset));
    if (slab->buffer.size() != 0) slabs_.push_back(std::move(*slab));
  }
  queue_.copy(growth.chunk_table.data(), static_cast<const void*>(chunks_.data()),
              growth.chunk_table.size());
  queue_.synchronize();
  chunk_table_ = std::move(growth.chunk_table);
  arena_.chunks = chunk_table_.as<float*>();
}

}  // namespace hotrow::gpu
