#include <numeric>

#include "cuda/gather.cuh"
#include "cuda/gpu_router.h"
#include "cuda/key_set.cuh"
#include "cuda/reduce.cuh"
#include "hotrow/error.h"

// A distinct key's id is its place when the cells are laid end to end, so ids sort by table.
namespace hotrow::gpu {
namespace {

struct Cell {
  void* data;
  std::uint32_t first_id;
};

// The cells of one table, as a source for gather() and a target for reduce().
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
    return static_cast<float*>(cells[low].data) + std::size_t{id - cells[low].first_id} * dim;
  }
};

struct CellSink {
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
    if (owner == position) static_cast<Key*>(cell.data)[ranks[owner]] = key;
    owners[position] = cell.first_id + ranks[owner];
  });
}

// What the routes of one router share. They all work on one stream, so they can take turns with it.
struct Workspace {
  explicit Workspace(const Queue& on) : queue(on) {}

  Queue queue;
  BufferPool on_device = device_pool(queue.ordinal);
  BufferPool pinned = pinned_pool(queue.ordinal);
  Upload batch_upload, cell_upload;
  Scratch key_set, counts;
  Planner planner;
};

class GpuRoute final : public Route {
 public:
  GpuRoute(Workspace& workspace, Batch batch, ShardMap shards)
      : workspace_(workspace),
        queue_(workspace.queue),
        batch_(std::move(batch)),
        shards_(shards),
        ids_(workspace.on_device.acquire(batch_.size() * sizeof(std::uint32_t))),
        ranks_(workspace.on_device.acquire(ids_.size())),
        counts_(batch_.segments().size() * shards.count) {
    if (!counts_.empty()) count_distinct();
  }

  std::span<const std::uint32_t> counts() const override { return counts_; }

  void write_keys(std::span<Key* const> cells) override {
    const Phase phase("hotrow route");
    const DeviceGuard guard(queue_.ordinal);
    const auto [batch, placed] =
        DeviceBatch::make(queue_, batch_, workspace_.batch_upload, describe(cells));
    launch(queue_, scatter_keys, batch.grid_over_keys(), batch.ref(), shards_, placed,
           ids_.as<std::uint32_t>(), ranks_.as<std::uint32_t>());
  }

  void expand(std::span<float* const> cells) override {
    const Phase phase("hotrow expand");
    const DeviceGuard guard(queue_.ordinal);
    const auto [batch, tables] = upload_with(cells);
    gather(batch, ids_.as<std::uint32_t>(), tables);
  }

  void reduce(std::span<float* const> cells, Repeats repeats) override {
    const Phase phase("hotrow reduce");
    const DeviceGuard guard(queue_.ordinal);
    const auto [batch, tables] = upload_with(cells);
    workspace_.planner.prepare(batch, std::accumulate(counts_.begin(), counts_.end(), 0U));
    const Plan& plan = workspace_.planner.plan(batch, ids_.as<std::uint32_t>(), repeats);
    gpu::reduce(batch, plan, CellSink{tables}, [](std::size_t) { return true; });
  }

 private:
  void count_distinct() {
    const Phase phase("hotrow dedup");
    const DeviceGuard guard(queue_.ordinal);
    const std::size_t bytes = counts_.size() * sizeof(std::uint32_t);
    const Buffer landing = workspace_.pinned.acquire(bytes + sizeof(BatchFlags));
    auto* const counts = workspace_.counts.reserve<std::uint32_t>(queue_, counts_.size());
    const DeviceBatch batch =
        DeviceBatch::make(queue_, batch_, workspace_.batch_upload, std::vector<Cell>{}).first;
    queue_.fill(counts, 0, bytes);
    launch(queue_, find_distinct, batch.grid_over_keys(), batch.ref(), shards_,
           KeySet(queue_, batch_, workspace_.key_set), ids_.as<std::uint32_t>(),
           ranks_.as<std::uint32_t>(), counts);
    queue_.copy(landing.data(), counts, bytes);
    queue_.copy(landing.data() + bytes, batch.ref().flags, sizeof(BatchFlags));
    queue_.synchronize();
    if (landing.as<BatchFlags>(bytes)->malformed != 0) throw InvalidArgument(kOffsetsRule);
    std::copy_n(landing.as<std::uint32_t>(), counts_.size(), counts_.begin());
  }

  template <class T>
  std::vector<Cell> describe(std::span<T* const> cells) const {
    std::vector<Cell> described;
    std::uint32_t first_id = 0;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      described.push_back({cells[i], first_id});
      first_id += counts_[i];
    }
    return described;
  }

  std::pair<DeviceBatch, TableCells*> upload_with(std::span<float* const> cells) {
    const auto [placed] = workspace_.cell_upload(queue_, describe(cells));
    std::vector<TableCells> tables;
    for (const Segment& segment : batch_.segments()) {
      tables.push_back({placed + tables.size() * shards_.count, shards_.count, segment.dim});
    }
    return DeviceBatch::make(queue_, batch_, workspace_.batch_upload, tables);
  }

  Workspace& workspace_;
  Queue queue_;
  Batch batch_;
  ShardMap shards_;
  Buffer ids_;  // by position: owners at first, and ids once the keys are written
  Buffer ranks_;
  std::vector<std::uint32_t> counts_;
};

class GpuRouter final : public Router {
 public:
  explicit GpuRouter(const Queue& queue) : workspace_(queue) {}

  std::unique_ptr<Route> route(Batch batch, ShardMap shards) override {
    return std::make_unique<GpuRoute>(workspace_, std::move(batch), shards);
  }

 private:
  Workspace workspace_;
};

}  // namespace

std::unique_ptr<Router> make_router(const Queue& queue) {
  return std::make_unique<GpuRouter>(queue);
}

}  // namespace hotrow::gpu
