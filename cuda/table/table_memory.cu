#include <bit>

#include "cuda/runtime/block_heap.h"
#include "cuda/table/index.cuh"
#include "cuda/table/table_memory.cuh"

namespace hotrow::gpu {
namespace {

// Chunks are small enough for a job with a thousand small tables, and large enough that the chunk
// addresses of a full device stay in L2. A small budget gets smaller ones.
constexpr std::size_t kChunkBytes = kPageBytes / 2;
constexpr std::size_t kLeastChunksInBudget = 512;
constexpr std::size_t kLeastChunkRows = 4;
constexpr std::uint32_t kFirstBuckets = 16;

// A tracked table gives memory back by the slab, so none may be more than this share of a budget.
constexpr std::size_t kLeastSlabsInBudget = 16;

// With a host tier, each row keeps this much of the device for an index, which may have doubled.
constexpr std::size_t kIndexBytesPerRow = 48;

// Pinning takes time, so one growth takes no more than this of the host beyond what it needs.
constexpr std::size_t kMaxSpareHostBytes = std::size_t{1} << 30;

// A row takes its record, a place on the stack of erased rows, and in a tracked table its Usage.
std::size_t row_bytes(std::uint32_t stride, bool is_tracked) {
  return sizeof(float) * (stride + 1) + (is_tracked ? sizeof(Usage) : 0);
}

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
  const std::size_t rows = std::max(kLeastChunkRows, bytes / row_bytes(format.stride, is_tracked_));
  arena_.shift = static_cast<std::uint32_t>(std::bit_width(rows) - 1);
  arena_.stride = format.stride;
  // Like its state, a table's first index is not charged, so that a full shard can declare one.
  rebuild_index(
      {{}, queue_.allocator->allocate(MemoryKind::kWorking, kFirstBuckets * sizeof(Bucket))});
}

MemoryBudget& TableMemory::budget_of(MemoryKind kind) const {
  return kind == MemoryKind::kPinned ? budgets_->host : budgets_->device;
}

TableMemory::Allocation TableMemory::allocate(MemoryKind kind, std::size_t bytes) const {
  return {budget_of(kind).charge(round_up(bytes, kBlockAlignment)),
          queue_.allocator->allocate(kind, bytes)};
}

// With a host tier, an index that the device has no room for goes there, which is slow but works.
TableMemory::Allocation TableMemory::allocate_index(std::size_t rows, double slack) const {
  const auto bytes = [&](double spare) {
    return load_.grown_count(index_.bucket_count, rows, spare) * sizeof(Bucket);
  };
  const auto fits = [&](double spare) {
    return round_up(bytes(spare), kBlockAlignment) <= budgets_->device.remaining();
  };
  if (!budgets_->has_host_tier() || fits(slack))
    return allocate(MemoryKind::kWorking, bytes(slack));
  return fits(slack / 4) ? allocate(MemoryKind::kWorking, bytes(slack / 4))
                         : allocate(MemoryKind::kPinned, bytes(slack));
}

std::size_t TableMemory::chunk_bytes() const {
  constexpr std::size_t kLineBytes = 128;
  return round_up(row_bytes(arena_.stride, is_tracked_) << arena_.shift, kLineBytes);
}

std::size_t TableMemory::chunks_in(std::span<const Allocation> slabs) const {
  std::size_t chunks = 0;
  for (const Allocation& slab : slabs) chunks += slab.buffer.size() / chunk_bytes();
  return chunks;
}

// With a host tier, records leave room for the indexes of all the rows that both tiers could hold,
// up to half of the device.
std::size_t TableMemory::room_on_gpu() const {
  if (gpu_chunks_ != chunks_.size()) return 0;
  const std::size_t limit = budgets_->device.limit();
  const std::size_t rows = (limit + budgets_->host.limit()) / chunk_bytes() << arena_.shift;
  const std::size_t for_indexes = std::min(limit / 2, rows * kIndexBytesPerRow);
  const std::size_t room =
      budgets_->device.remaining() + std::min(budgets_->indexes.used(), for_indexes);
  return room - std::min(room, for_indexes);
}

TableOccupancy TableMemory::occupancy(std::size_t free_bytes) const {
  TableOccupancy own;
  const auto count = [&](const Allocation& each) {
    (each.buffer.on_gpu() ? own.bytes : own.host_bytes) += each.charge.bytes();
  };
  count(buckets_);
  std::ranges::for_each(slabs_, count);
  const auto rows_within = [&](std::size_t bytes) {
    // A table doubles in six growths, and each may leave the end of its slab unused.
    const std::size_t growths = 6 * std::bit_width(bytes / chunk_bytes());
    const std::size_t unused =
        growths * kBlockAlignment + (1 + std::min(growths, bytes / kPageBytes)) * chunk_bytes();
    return load_.rows_within(bytes - std::min(bytes, unused), chunk_bytes() >> arena_.shift);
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

// The limit is a power of two, and so whole pages or an even part of one, unless a chunk is larger.
std::size_t TableMemory::largest_slab(MemoryKind kind) const {
  const std::size_t limit = budget_of(kind).limit();
  if (!is_tracked_ || limit == 0) return ~std::size_t{0};
  return std::max(std::bit_floor(limit / kLeastSlabsInBudget),
                  round_up(chunk_bytes(), kBlockAlignment));
}

// Returns the size of the next slab towards that many chunks, or zero if none fits in `room`. A
// slab is whole pages, or so small that it shares one, so it takes no more than it is charged.
std::size_t TableMemory::slab_bytes(MemoryKind kind, std::size_t chunks, std::size_t room,
                                    double slack) const {
  const std::size_t exact = round_up(chunks * chunk_bytes(), kBlockAlignment);
  // Rounding up is spare room, which must leave most of what is left to other tables.
  std::size_t most = std::min({room, exact + share_of(room / 8, slack), largest_slab(kind)});
  // Memory that is being kept for reuse goes before any that is new.
  if (const std::size_t idle = queue_.allocator->largest_idle(kind); idle >= chunk_bytes())
    most = std::min(most, idle);
  const bool is_small = chunks_.size() * chunk_bytes() + exact <= kPageBytes / 2;
  if (!is_small && most >= kPageBytes)
    return std::min(round_up(exact, kPageBytes), most / kPageBytes * kPageBytes);
  most = std::min({most, exact, kPageBytes / 2}) / kBlockAlignment * kBlockAlignment;
  return round_up(most / chunk_bytes() * chunk_bytes(), kBlockAlignment);
}

// Adds to `slabs` until they have that many chunks or more, or `room` bytes are used up.
void TableMemory::add_slabs(std::vector<Allocation>& slabs, MemoryKind kind, std::size_t chunks,
                            std::size_t room, double slack) const {
  for (std::size_t held = chunks_in(slabs); held < chunks;) {
    const std::size_t bytes = slab_bytes(kind, chunks - held, room, slack);
    if (bytes == 0) return;
    slabs.push_back(allocate(kind, bytes));
    held += bytes / chunk_bytes();
    room -= bytes;
  }
}

// Like add_slabs, but may use all of the budget, and throws OutOfMemory if that is too little.
void TableMemory::require_slabs(std::vector<Allocation>& slabs, MemoryKind kind, std::size_t chunks,
                                double slack) const {
  MemoryBudget& budget = budget_of(kind);
  for (std::size_t held = chunks_in(slabs); held < chunks; held = chunks_in(slabs)) {
    budget.charge(round_up((chunks - held) * chunk_bytes(), kBlockAlignment));  // only a check
    add_slabs(slabs, kind, chunks, budget.remaining(), slack);
  }
}

TableMemory::Growth TableMemory::allocate_for(std::size_t rows, double slack,
                                              HostRecords host_records) const {
  if (rows > kMaxRows) throw OutOfMemory("a GPU shard holds fewer than 2^31 rows");
  Growth growth;
  if (rows > load_.keys_that_fit(index_.bucket_count)) growth.buckets = allocate_index(rows, slack);
  if (rows <= arena_rows()) return growth;
  const std::size_t needed = ceil_div(rows - arena_rows(), std::size_t{1} << arena_.shift);
  const std::size_t wanted = std::max(needed, share_of(chunks_.size() / 8, slack));
  if (budgets_->has_host_tier()) {
    add_slabs(growth.slabs, MemoryKind::kWorking, wanted, room_on_gpu(), slack);
    if (host_records == HostRecords::kNow) {
      require_slabs(growth.slabs, MemoryKind::kPinned,
                    std::min(wanted, needed + kMaxSpareHostBytes / chunk_bytes()), slack);
    }
  } else {
    require_slabs(growth.slabs, MemoryKind::kWorking, wanted, slack);
  }
  if (growth.slabs.empty()) return growth;
  growth.chunk_table = queue_.allocator->allocate(
      MemoryKind::kWorking, (chunks_.size() + chunks_in(growth.slabs)) * sizeof(float*));
  return growth;
}

void TableMemory::grow(Growth growth) {
  if (growth.buckets.buffer.size() != 0) rebuild_index(std::move(growth.buckets));
  if (growth.chunk_table.size() != 0) add_chunks(std::move(growth));
}

void TableMemory::rebuild_index(Allocation buckets) {
  const IndexRef rebuilt{buckets.buffer.as<Bucket>(),
                         static_cast<std::uint32_t>(buckets.buffer.size() / sizeof(Bucket)),
                         index_.salt};
  queue_.fill(rebuilt.buckets, 0, buckets.buffer.size());
  if (index_.bucket_count != 0) copy_index(queue_, index_, rebuilt);
  queue_.synchronize();
  index_charge_ = budgets_->indexes.charge(buckets.buffer.on_gpu() ? buckets.buffer.size() : 0);
  buckets_ = std::move(buckets);
  index_ = rebuilt;
}

void TableMemory::add_chunks(Growth growth) {
  for (Allocation& slab : growth.slabs) {
    const std::size_t count = slab.buffer.size() / chunk_bytes();
    for (std::size_t chunk = 0; chunk < count; ++chunk)
      chunks_.push_back(slab.buffer.as<float>(chunk * chunk_bytes()));
    if (slab.buffer.on_gpu()) gpu_chunks_ += count;
    slabs_.push_back(std::move(slab));
  }
  queue_.copy(growth.chunk_table.data(), static_cast<const void*>(chunks_.data()),
              growth.chunk_table.size());
  queue_.synchronize();
  chunk_table_ = std::move(growth.chunk_table);
  arena_.chunks = chunk_table_.as<float*>();
}

std::size_t TableMemory::bytes_to_hold(std::size_t rows) const {
  rows = std::min<std::size_t>(rows, kMaxRows);
  std::size_t bytes = 0;
  if (rows > load_.keys_that_fit(index_.bucket_count))
    bytes = round_up(load_.buckets_needed(rows) * sizeof(Bucket), kBlockAlignment);
  if (rows <= arena_rows()) return bytes;
  const std::size_t chunks = ceil_div(rows - arena_rows(), std::size_t{1} << arena_.shift);
  // Each slab may leave its end unused, and none is much smaller than the largest but the last few.
  const MemoryKind kind = budgets_->has_host_tier() ? MemoryKind::kPinned : MemoryKind::kWorking;
  const std::size_t slabs = std::min(chunks, 3 + 2 * chunks * chunk_bytes() / largest_slab(kind));
  const bool takes_pages = chunks * chunk_bytes() >= kPageBytes;
  return bytes + chunks * chunk_bytes() +
         slabs * (kBlockAlignment + (takes_pages ? chunk_bytes() : 0));
}

// Returns the last slabs that hold no row below `rows`. With a host tier, only its slabs count.
std::span<const TableMemory::Allocation> TableMemory::slabs_beyond(std::size_t rows) const {
  std::size_t count = 0;
  std::size_t chunks = chunks_.size();
  for (auto slab = slabs_.rbegin(); slab != slabs_.rend(); ++slab, ++count) {
    chunks -= slab->buffer.size() / chunk_bytes();
    if (chunks << arena_.shift < rows || (budgets_->has_host_tier() && slab->buffer.on_gpu()))
      break;
  }
  return std::span(slabs_).last(count);
}

std::size_t TableMemory::record_bytes_beyond(std::size_t rows) const {
  std::size_t bytes = 0;
  for (const Allocation& slab : slabs_beyond(rows)) bytes += slab.charge.bytes();
  return bytes;
}

// With a host tier, an index on the device never shrinks, since freeing host slabs makes no room
// for its copy.
std::uint32_t TableMemory::shrunk_buckets(std::size_t rows) const {
  if (buckets_.charge.bytes() == 0 || (budgets_->has_host_tier() && buckets_.buffer.on_gpu()))
    return index_.bucket_count;
  return load_.shrunk_count(index_.bucket_count, rows, record_bytes_beyond(rows));
}

std::size_t TableMemory::bytes_beyond(std::size_t rows) const {
  const auto charged = [](std::size_t buckets) {
    return round_up(buckets * sizeof(Bucket), kBlockAlignment);
  };
  return record_bytes_beyond(rows) + charged(index_.bucket_count) - charged(shrunk_buckets(rows));
}

// The table of chunks keeps its size, which is harmless since no kernel reads its last entries.
void TableMemory::shrink(std::size_t rows) {
  const std::uint32_t buckets = shrunk_buckets(rows);
  const std::span<const Allocation> freed = slabs_beyond(rows);
  chunks_.resize(chunks_.size() - chunks_in(freed));
  gpu_chunks_ = std::min(gpu_chunks_, chunks_.size());
  slabs_.resize(slabs_.size() - freed.size());
  if (buckets == index_.bucket_count) return;
  const MemoryKind kind = buckets_.buffer.on_gpu() ? MemoryKind::kWorking : MemoryKind::kPinned;
  try {
    rebuild_index(allocate(kind, buckets * sizeof(Bucket)));
  } catch (const OutOfMemory&) {  // NOLINT(*-empty-catch): the larger index still serves
  }
}

std::vector<std::size_t> TableMemory::spillable_slabs() const {
  std::vector<std::size_t> sizes;
  for (const auto& slab : slabs_) {
    if (slab.buffer.on_gpu()) sizes.insert(sizes.begin(), slab.charge.bytes());
  }
  return sizes;
}

// Taking the last slab on the device keeps the device's rows numbered below the host's.
void TableMemory::spill() {
  Allocation& slab = slabs_[spillable_slabs().size() - 1];
  Allocation moved = allocate(MemoryKind::kPinned, slab.buffer.size());
  queue_.copy(moved.buffer.data(), slab.buffer.data(), slab.buffer.size());
  const std::size_t count = slab.buffer.size() / chunk_bytes();
  gpu_chunks_ -= count;
  for (std::size_t chunk = 0; chunk < count; ++chunk)
    chunks_[gpu_chunks_ + chunk] = moved.buffer.as<float>(chunk * chunk_bytes());
  queue_.copy(chunk_table_.data(), static_cast<const void*>(chunks_.data()),
              chunks_.size() * sizeof(float*));
  queue_.synchronize();
  slab = std::move(moved);
}

}  // namespace hotrow::gpu
