#include <algorithm>

#include "cuda/route/gpu_router.h"
#include "cuda/route/payloads.cuh"
#include "cuda/runtime/allocator.h"
#include "cuda/table/gather.cuh"
#include "cuda/table/key_set.cuh"
#include "cuda/table/reduce.cuh"
#include "host/backend/stager.h"
#include "host/base/peak_use.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// Up to this size, payloads get room for every key to be distinct. Past it, a second wait for the
// true counts costs less than that memory.
constexpr std::size_t kMaxUnmeasuredBytes = std::size_t{256} << 20;

// Presents the cells of one table as a source for gather() and a target for reduce().
struct TableCells {
  const Cell* cells;
  std::uint32_t count;
  std::uint32_t dim;

  __device__ float* row(std::uint32_t id) const {
    std::uint32_t low = 0;
    std::uint32_t high = count;
    while (high - low > 1) {
      const std::uint32_t middle = (low + high) / 2;
      (cells[middle].first_id <= id ? low : high) = middle;
    }
    return cells[low].rows + std::size_t{id - cells[low].first_id} * dim;
  }
};

struct CellSink {
  static constexpr int resident_blocks(int /*width*/) { return 4; }

  const TableCells* tables;

  __device__ static bool takes(std::uint32_t /*segment*/) { return true; }

  template <int Width, class Sum>
  __device__ void finish(std::uint32_t segment, std::uint32_t id, const RowLanes& lanes,
                         const Sum& sum) const {
    store_sum<Width>(tables[segment].row(id), lanes, sum);
  }
};

// owners[position] becomes the position that stands for its key, and ranks[owner] that key's
// place in its cell.
__global__ void find_distinct(BatchRef batch, ShardMap shards, KeySet seen, std::uint32_t* owners,
                              std::uint32_t* ranks, std::uint32_t* counts) {
  const Feature feature = batch.features[blockIdx.y];
  for_each_index_by_warp(feature.key_count, [&](std::uint32_t i, bool in_range) {
    const std::uint32_t position = feature.begin + i;
    std::uint32_t shard = shards.count;  // for all but owners
    if (in_range) {
      const std::uint32_t owner = seen.insert(batch, feature.segment, feature.keys[i], position);
      owners[position] = owner;
      if (owner == position) shard = shards.shard_of(feature.keys[i]);
    }
    const Peers same_shard{__match_any_sync(kAllLanes, shard)};
    if (shard == shards.count) return;
    ranks[position] = same_shard.take(&counts[feature.segment * shards.count + shard]);
  });
}

// Writes each distinct key to its cell, and replaces every position's owner by its id.
__global__ void scatter_keys(BatchRef batch, ShardMap shards, const Cell* cells,
                             std::uint32_t* owners, const std::uint32_t* ranks) {
  const Feature feature = batch.features[blockIdx.y];
  for_each_index(feature.key_count, [&](std::uint32_t i) {
    const Key key = feature.keys[i];
    const std::uint32_t position = feature.begin + i;
    const std::uint32_t owner = owners[position];
    const Cell cell = cells[feature.segment * shards.count + shards.shard_of(key)];
    if (owner == position) cell.keys[ranks[owner]] = key;
    owners[position] = cell.first_id + ranks[owner];
  });
}

// Holds the memory that a router and its routes share, which is safe since they use one stream.
struct Workspace {
  explicit Workspace(const Queue& on) : queue(on) {}

  // Returns the batch on the device, with each table's part of `cells`.
  std::pair<DeviceBatch, TableCells*> upload(const Batch& batch, const Cell* cells,
                                             std::uint32_t shards) {
    std::vector<TableCells> tables;
    for (const Segment& segment : batch.segments()) {
      tables.push_back({cells + tables.size() * shards, shards, segment.dim});
    }
    return DeviceBatch::make(queue, batch, batch_upload, tables);
  }

  // Frees the scratch of larger calls once they have stopped coming. Routes do not use it.
  void begin_call(const Batch& batch) {
    use.note(batch.scratch_bytes());
    if (!use.take_if_stale()) return;
    key_set = {};
    ranks = {};
    planner = {};
  }

  Queue queue;
  PeakUse use;
  BufferPool on_device{queue.allocator->source(MemoryKind::kWorking)};
  Upload batch_upload, pointer_upload;
  Scratch key_set, ranks, tally, cells;
  Planner planner;
};

class GpuRoute final : public Route {
 public:
  GpuRoute(Workspace& workspace, Batch batch, Buffer ids, std::vector<std::uint32_t> counts)
      : workspace_(workspace),
        batch_(std::move(batch)),
        ids_(std::move(ids)),
        counts_(std::move(counts)) {}

  void expand(std::span<float* const> rows) override {
    if (rows.empty()) return;
    const Phase phase("hotrow expand");
    const DeviceGuard guard(workspace_.queue.ordinal);
    const auto shards = static_cast<std::uint32_t>(rows.size() / batch_.segments().size());
    std::vector<Cell> cells;
    for (const Segment& segment : batch_.segments()) {
      for (std::uint32_t shard = 0, id = segment.begin; shard < shards; ++shard) {
        cells.push_back({nullptr, rows[cells.size()], id});
        id += counts_[cells.size() - 1];
      }
    }
    const auto [placed] = workspace_.pointer_upload(workspace_.queue, cells);
    const auto [batch, tables] = workspace_.upload(batch_, placed, shards);
    gather(batch, ids_.as<std::uint32_t>(), tables);
  }

 private:
  Workspace& workspace_;
  Batch batch_;
  Buffer ids_;  // by position
  std::vector<std::uint32_t> counts_;
};

// Packs one batch into payloads.
class Packer {
 public:
  Packer(Workspace& space, const Batch& batch, const Packing& packing, Stager& stager)
      : space_(space),
        queue_(space.queue),
        batch_(batch),
        packing_(packing),
        stager_(stager),
        cell_count_(batch.segments().size() * packing.shards.count),
        tally_bytes_(packing.shards.count * sizeof(PayloadExtent) +
                     sizeof(*RouteCounts::bytes_used) + cell_count_ * sizeof(std::uint32_t)),
        tally_(tally_at(space.tally.reserve<std::byte>(queue_, tally_bytes_))),
        host_copy_(stager.acquire_staging(sizeof(BatchFlags) + tally_bytes_)) {}

  // Sets ids[position]. The caller has to fill in the result's `route`.
  Routed pack(std::uint32_t* ids) {
    auto* const ranks = space_.ranks.reserve<std::uint32_t>(queue_, batch_.size());
    auto* const cells = space_.cells.reserve<Cell>(queue_, cell_count_);
    const auto [batch, tables] = space_.upload(batch_, cells, packing_.shards.count);
    queue_.fill(tally_.extents, 0, tally_bytes_);
    launch(queue_, find_distinct, batch.grid_over_keys(), batch.ref(), packing_.shards,
           KeySet(queue_, batch_, space_.key_set), ids, ranks, tally_.counts);

    const Buffer buffer = stager_.acquire(buffer_bytes(batch));
    place_cells(batch, packing_, tally_, buffer.data(), cells);
    launch(queue_, scatter_keys, batch.grid_over_keys(), batch.ref(), packing_.shards, cells, ids,
           ranks);
    if (packing_.contents == Contents::kKeysAndRows) {
      space_.planner.prepare(batch, batch_.size());
      reduce(batch, space_.planner.plan(batch, ids, packing_.repeats), CellSink{tables},
             [](std::size_t) { return true; });
    }
    const std::vector<Buffer> buffers = deliver(buffer);

    const RouteCounts tally = download(batch);
    Routed routed{{tally.counts, tally.counts + cell_count_}, {}, nullptr};
    for (std::uint32_t shard = 0; shard < buffers.size(); ++shard) {
      routed.payloads.push_back(buffers[shard].slice(
          tally.extents[shard].offset, packing_.layout(batch_, routed.counts, shard).bytes()));
    }
    return routed;
  }

 private:
  RouteCounts tally_at(std::byte* memory) const {
    auto* const extents = reinterpret_cast<PayloadExtent*>(memory);
    auto* const bytes_used = reinterpret_cast<unsigned long long*>(extents + packing_.shards.count);
    return {extents, bytes_used, reinterpret_cast<std::uint32_t*>(bytes_used + 1)};
  }

  // Copies the counts to the host, and waits for the device.
  RouteCounts download(const DeviceBatch& batch) {
    std::byte* const copy = host_copy_.data() + sizeof(BatchFlags);
    queue_.copy(host_copy_.data(), batch.ref().flags, sizeof(BatchFlags));
    queue_.copy(copy, tally_.extents, tally_bytes_);
    stager_.synchronize();
    if (host_copy_.as<BatchFlags>()->refusal != 0) throw InvalidArgument(kOffsetsRule);
    return tally_at(copy);
  }

  std::size_t buffer_bytes(const DeviceBatch& batch) {
    std::vector<std::uint32_t> most_keys;
    for (const Segment& segment : batch_.segments()) most_keys.push_back(segment.size());
    if (payload_buffer_bytes(batch_, packing_, most_keys) > kMaxUnmeasuredBytes) {
      const std::span counts(download(batch).counts, cell_count_);
      const std::uint32_t shards = packing_.shards.count;
      // Refuses a payload that is too large before taking memory for it.
      for (std::uint32_t shard = 0; shard < shards; ++shard) packing_.layout(batch_, counts, shard);
      std::ranges::fill(most_keys, 0);
      for (std::size_t cell = 0; cell < counts.size(); ++cell)
        most_keys[cell / shards] += counts[cell];
    }
    return payload_buffer_bytes(batch_, packing_, most_keys);
  }

  // Returns the buffer that each shard's payload is in. Links with the same memory share one, and
  // floats are sent from where they were summed if that is their link's memory.
  std::vector<Buffer> deliver(const Buffer& buffer) {
    std::vector<std::pair<BufferPool, Buffer>> by_pool;
    if (packing_.precision == Precision::kFloat32)
      by_pool.emplace_back(stager_.message_pool(), buffer);
    std::vector<Buffer> buffers;
    std::vector<std::byte*> destinations;
    for (const PayloadMemory& link : packing_.memory) {
      auto found = std::ranges::find(by_pool, link.pool, &std::pair<BufferPool, Buffer>::first);
      if (found == by_pool.end())
        found = by_pool.emplace(found, link.pool, stager_.acquire(buffer.size(), link));
      std::byte* const destination = buffers.emplace_back(found->second).data();
      destinations.push_back(destination == buffer.data() ? nullptr : destination);
    }
    if (std::ranges::any_of(destinations, [](const std::byte* to) { return to != nullptr; })) {
      const auto [placed] = space_.pointer_upload(queue_, destinations);
      copy_payloads(queue_, buffer, tally_.extents, placed, packing_.shards.count,
                    packing_.precision);
    }
    return buffers;
  }

  Workspace& space_;
  Queue queue_;
  const Batch& batch_;
  const Packing& packing_;
  Stager& stager_;
  std::size_t cell_count_;
  std::size_t tally_bytes_;
  RouteCounts tally_;
  Buffer host_copy_;
};

class GpuRouter final : public Router {
 public:
  explicit GpuRouter(const Queue& queue) : workspace_(queue) {}

  Routed route(Batch batch, const Packing& packing, Stager& stager) override {
    const Phase phase("hotrow route");
    const DeviceGuard guard(workspace_.queue.ordinal);
    workspace_.begin_call(batch);
    Buffer ids = workspace_.on_device.acquire(batch.size() * sizeof(std::uint32_t));
    Routed routed = Packer(workspace_, batch, packing, stager).pack(ids.as<std::uint32_t>());
    routed.route =
        std::make_unique<GpuRoute>(workspace_, std::move(batch), std::move(ids), routed.counts);
    return routed;
  }

 private:
  Workspace workspace_;
};

}  // namespace

std::unique_ptr<Router> make_router(const Queue& queue) {
  return std::make_unique<GpuRouter>(queue);
}

}  // namespace hotrow::gpu
