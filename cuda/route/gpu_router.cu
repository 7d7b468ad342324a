#include <algorithm>
#include <deque>
#include <optional>

#include "cuda/route/cells.cuh"
#include "cuda/route/gpu_router.h"
#include "cuda/runtime/allocator.h"
#include "cuda/table/gather.cuh"
#include "cuda/table/reduce.cuh"
#include "host/backend/payload_cells.h"
#include "host/base/peak_use.h"
#include "hotrow/error.h"

namespace hotrow::gpu {
namespace {

// Up to this size in all, each payload of a lookup gets room for every key. Past it, a second wait
// for the true counts costs less than that memory.
constexpr std::size_t kMaxUnmeasuredBytes = std::size_t{256} << 20;
constexpr std::size_t kRememberedLookups = 2;

struct CellSink {
  static constexpr int resident_blocks(int /*width*/) { return 4; }

  BatchCells tables;

  __device__ static bool takes(std::uint32_t /*segment*/) { return true; }

  struct Target {
    TableCells cells;

    template <int Width, class Sum>
    __device__ void finish(Run run, const RowLanes& lanes, const Sum& sum) const {
      store_sum<Width>(cells.row(run.id()), lanes, sum);
    }
  };
  __device__ Target target(std::uint32_t segment) const { return {tables[segment]}; }
};

// Owns the grouping of one batch's keys, which may still be queued.
class Grouping {
 public:
  Grouping(const Batch& batch, ShardMap shards, const BufferPool& on_device, Stager& stager)
      : segments_(batch.segments()),
        first_keys_(batch.features().empty() ? nullptr : batch.features().front().keys),
        shards_(shards),
        ids_(on_device.acquire(batch.size() * sizeof(std::uint32_t))),
        distinct_(on_device.acquire(batch.size() * sizeof(Key))),
        tally_(stager.acquire_staging((1 + cell_count()) * sizeof(std::uint32_t))),
        waits_before_(stager.waits()) {}

  GroupsRef ref() const { return {ids_.as<std::uint32_t>(), distinct_.as<Key>()}; }
  std::uint32_t* tally() const { return tally_.as<std::uint32_t>(); }
  std::size_t cell_count() const { return segments_.size() * shards_.count; }

  // Only the device can tell whether a batch of the same shape has the same keys.
  bool has_shape_of(const Batch& batch, ShardMap shards) const {
    return shards == shards_ &&
           std::ranges::equal(segments_, batch.segments(), [](const Segment& a, const Segment& b) {
             return a.table == b.table && a.end == b.end && a.home == b.home;
           });
  }
  bool has_address_of(const Batch& batch) const {
    return batch.size() != 0 && batch.features().front().keys == first_keys_;
  }

  // Waits for the device if need be. The two functions below may be called only after this.
  std::vector<std::uint32_t> await_counts(Stager& stager) const {
    if (stager.waits() == waits_before_) stager.synchronize();
    return {tally() + 1, tally() + 1 + cell_count()};
  }
  bool has_bad_offsets() const { return tally()[0] != 0; }
  // `keys` and `rows` are by cell, and `keys` may be empty.
  std::vector<Cell> cells(std::span<Key* const> keys, std::span<float* const> rows) const {
    std::vector<Cell> all;
    all.reserve(cell_count());
    for (const Segment& segment : segments_) {
      for (std::uint32_t shard = 0, id = segment.begin; shard < shards_.count; ++shard) {
        const std::size_t cell = all.size();
        all.push_back({keys.empty() ? nullptr : keys[cell], rows[cell], id, tally()[1 + cell]});
        id += all.back().count;
      }
    }
    return all;
  }

 private:
  std::vector<Segment> segments_;
  const Key* first_keys_;
  ShardMap shards_;
  Buffer ids_;
  Buffer distinct_;
  Buffer tally_;
  std::uint64_t waits_before_;
};

using SharedGrouping = std::shared_ptr<const Grouping>;

// A router and its routes share one Upload, which is safe since they use one stream.
class GpuRoute final : public Route {
 public:
  // `keys` are the payloads, which may be longer than their contents.
  GpuRoute(const Queue& queue, Upload& upload, Stager& stager, Batch batch, Packing packing,
           SharedGrouping grouping, std::vector<Buffer> keys)
      : queue_(queue),
        upload_(upload),
        stager_(stager),
        batch_(std::move(batch)),
        packing_(std::move(packing)),
        grouping_(std::move(grouping)),
        keys_(std::move(keys)) {
    packing_.memory.clear();  // A route must not keep a lost link's memory.
  }

  Packed take_keys() override {
    Packed packed{grouping_->await_counts(stager_), std::move(keys_)};
    if (grouping_->has_bad_offsets()) throw InvalidArgument(kOffsetsRule);
    for (std::uint32_t shard = 0; shard < packed.payloads.size(); ++shard) {
      Buffer& payload = packed.payloads[shard];
      payload = payload.slice(0, packing_.layout(batch_, packed.counts, shard).bytes());
    }
    return packed;
  }

  void expand(std::span<float* const> rows) override {
    if (rows.empty()) return;
    const Phase phase("hotrow expand");
    const DeviceGuard guard(queue_.ordinal);
    const auto [batch, cells] =
        DeviceBatch::make(queue_, batch_, upload_, grouping_->cells({}, rows));
    gather(batch, grouping_->ref().ids,
           BatchCells{cells, batch.ref().segments, packing_.shards.count});
  }

 private:
  Queue queue_;
  Upload& upload_;
  Stager& stager_;
  Batch batch_;
  Packing packing_;
  SharedGrouping grouping_;
  std::vector<Buffer> keys_;
};

Packed require_same_keys(std::optional<Packed> packed) {
  if (!packed) throw InvalidArgument("a call's keys were changed before it had read them");
  return *std::move(packed);
}

class GpuRouter final : public Router {
 public:
  explicit GpuRouter(const Queue& queue) : queue_(queue) {}

  std::unique_ptr<Route> route(Batch batch, const Packing& packing, Stager& stager) override {
    const Phase phase("hotrow route");
    const DeviceGuard guard(queue_.ordinal);
    begin_call(batch);
    const std::size_t most_bytes = PayloadLayout::padded_key_bytes(batch.size());
    const bool is_measured = most_bytes * packing.shards.count > kMaxUnmeasuredBytes;
    std::vector<Buffer> keys;
    keys.reserve(packing.memory.size());
    for (const PayloadMemory& link : packing.memory)
      keys.push_back(stager.acquire(is_measured ? 0 : most_bytes, link));
    const SharedGrouping grouping = group(batch, packing.shards, keys, stager);
    if (is_measured) keys = require_same_keys(fill(batch, *grouping, packing, stager)).payloads;
    if (lookups_.size() == kRememberedLookups) lookups_.pop_front();
    lookups_.push_back(grouping);
    return std::make_unique<GpuRoute>(queue_, upload_, stager, std::move(batch), packing, grouping,
                                      std::move(keys));
  }

  Packed pack(const Batch& batch, const Packing& packing, Stager& stager) override {
    const Phase phase("hotrow pack");
    const DeviceGuard guard(queue_.ordinal);
    begin_call(batch);
    std::optional<Packed> packed;
    if (const SharedGrouping known = take_likely_lookup(batch, packing.shards))
      packed = fill(batch, *known, packing, stager);
    if (!packed) {
      const std::vector<Buffer> no_payloads(packing.shards.count);
      packed = fill(batch, *group(batch, packing.shards, no_payloads, stager), packing, stager);
    }
    return require_same_keys(std::move(packed));
  }

 private:
  // Frees the scratch of larger calls once they have stopped coming. Routes do not use it.
  void begin_call(const Batch& batch) {
    scratch_use_.note(batch.scratch_bytes());
    if (!scratch_use_.take_if_stale()) return;
    grouper_ = {};
    planner_ = {};
  }

  // Prefers a lookup whose keys were at the same address, and otherwise the latest.
  SharedGrouping take_likely_lookup(const Batch& batch, ShardMap shards) {
    auto best = lookups_.end();
    for (auto each = lookups_.begin(); each != lookups_.end(); ++each) {
      if (!(*each)->has_shape_of(batch, shards)) continue;
      if (best == lookups_.end() || (*each)->has_address_of(batch) ||
          !(*best)->has_address_of(batch))
        best = each;
    }
    if (best == lookups_.end()) return nullptr;
    SharedGrouping taken = *best;
    lookups_.erase(lookups_.begin(), best + 1);
    return taken;
  }

  // Queues the grouping, and the writing of each shard's keys to its payload unless that is empty.
  SharedGrouping group(const Batch& batch, ShardMap shards, const std::vector<Buffer>& payloads,
                       Stager& stager) {
    const auto grouping = std::make_shared<Grouping>(batch, shards, on_device_, stager);
    std::vector<Key*> starts;
    starts.reserve(payloads.size());
    for (const Buffer& payload : payloads) starts.push_back(payload.as<Key>());
    auto* const cells = cells_.reserve<Cell>(queue_, grouping->cell_count());
    const auto [on_device, placed_starts] = DeviceBatch::make(queue_, batch, upload_, starts);
    grouper_.group(on_device, shards, grouping->ref(), placed_starts, cells, grouping->tally());
    if (starts.front() != nullptr)
      write_keys(on_device, grouping->ref(), {cells, on_device.ref().segments, shards.count});
    return grouping;
  }

  // Writes payloads of just the size that the grouping needs, and waits for the device. Returns
  // nothing if the grouping is of other keys.
  std::optional<Packed> fill(const Batch& batch, const Grouping& grouping, const Packing& packing,
                             Stager& stager) {
    PayloadCells payloads(batch, packing, grouping.await_counts(stager), stager);
    const auto [on_device, cells] =
        DeviceBatch::make(queue_, batch, upload_, grouping.cells(payloads.keys(), payloads.rows()));
    const BatchCells tables{cells, on_device.ref().segments, packing.shards.count};
    write_keys(on_device, grouping.ref(), tables);
    if (packing.contents == Contents::kKeysAndRows) {
      planner_.prepare(on_device, batch.size());
      reduce(on_device, planner_.plan(on_device, grouping.ref().ids, packing.repeats),
             CellSink{tables}, [](std::size_t) { return true; });
    }
    Packed packed = payloads.finish();
    const Buffer flags = stager.acquire_staging(sizeof(BatchFlags));
    queue_.copy(flags.data(), on_device.ref().flags, flags.size());
    stager.synchronize();
    const std::uint32_t refusal = flags.as<BatchFlags>()->refusal;
    if (refusal == BatchFlags::kOtherKeys) return std::nullopt;
    if (refusal != 0) throw InvalidArgument(kOffsetsRule);
    return packed;
  }

  Queue queue_;
  BufferPool on_device_{queue_.allocator->source(MemoryKind::kWorking)};
  // These are the latest lookups that no write has followed, the oldest first.
  std::deque<SharedGrouping> lookups_;
  PeakUse scratch_use_;
  Upload upload_;
  Scratch cells_;
  Grouper grouper_;
  Planner planner_;
};

}  // namespace

std::unique_ptr<Router> make_router(const Queue& queue) {
  return std::make_unique<GpuRouter>(queue);
}

}  // namespace hotrow::gpu
