#include "host/cpu/cpu_router.h"

#include <vector>

#include "host/backend/stager.h"
#include "host/base/peak_use.h"
#include "host/cpu/runtime/thread_scratch.h"
#include "host/cpu/table/gather.h"
#include "host/cpu/table/key_groups.h"
#include "host/cpu/table/reduce.h"

namespace hotrow::cpu {
namespace {

// Holds one table's keys in a batch, and the place of each distinct one in its shard's payload.
class RoutedKeys {
 public:
  bool holds(std::span<const Feature> features) const { return groups_.holds(keys_of(features)); }
  std::span<const std::uint32_t> counts() const { return counts_; }

  void assign(std::span<const Feature> features, ShardMap shards) {
    groups_.assign(keys_of(features));
    counts_.assign(shards.count, 0);
    places_.resize(groups_.distinct().size());
    std::ranges::transform(groups_.distinct(), places_.begin(), [&](Key key) {
      const std::uint32_t shard = shards.shard_of(key);
      return Place{shard, counts_[shard]++};
    });
  }

  // In these three, cells[shard] is where this table's keys or rows start in that shard's payload.
  void write_keys(Key* const* cells) const {
    for (std::size_t group = 0; group < places_.size(); ++group) {
      cells[places_[group].shard][places_[group].rank] = groups_.distinct()[group];
    }
  }

  void list_sources(float* const* cells, std::uint32_t dim, const float** sources) const {
    std::ranges::transform(groups_.group_of(), sources,
                           [&](std::uint32_t group) { return places_[group].row(cells, dim); });
  }

  void write_rows(float* const* cells, std::span<const Feature> features, std::uint32_t dim,
                  Repeats repeats) const {
    thread_local ThreadVector<Term> terms;
    thread_local ThreadVector<float*> targets;
    targets.resize(places_.size());
    std::ranges::transform(places_, targets.begin(),
                           [&](Place place) { return place.row(cells, dim); });
    store_groups({groups_, Terms(features, terms), {}, targets}, dim, repeats);
  }

 private:
  struct Place {
    std::uint32_t shard;
    std::uint32_t rank;

    float* row(float* const* cells, std::size_t dim) const { return cells[shard] + rank * dim; }
  };

  KeyGroups groups_;
  std::vector<Place> places_;          // by group
  std::vector<std::uint32_t> counts_;  // by shard
};

using RoutedTables = std::vector<std::shared_ptr<RoutedKeys>>;  // by segment

class CpuRoute final : public Route {
 public:
  CpuRoute(Batch batch, RoutedTables tables, ThreadPool& threads,
           std::vector<const float*>& sources)
      : batch_(std::move(batch)),
        tables_(std::move(tables)),
        threads_(threads),
        sources_(sources) {}

  void expand(std::span<float* const> cells) override {
    sources_.resize(batch_.size());
    threads_.run(tables_.size(), batch_.size(), [&](std::size_t index) {
      const Segment& segment = batch_.segments()[index];
      tables_[index]->list_sources(&cells[index * tables_[index]->counts().size()], segment.dim,
                                   sources_.data() + segment.begin);
    });
    gather(batch_, sources_, threads_);
  }

 private:
  Batch batch_;
  RoutedTables tables_;
  ThreadPool& threads_;
  std::vector<const float*>& sources_;
};

class CpuRouter final : public Router {
 public:
  explicit CpuRouter(ThreadPool& threads) : threads_(threads) {}

  Routed route(Batch batch, const Packing& packing, Stager& stager) override {
    batch.check_offsets();
    scratch_use_.note(batch.scratch_bytes());
    if (scratch_use_.take_if_stale()) release_scratch();
    RoutedTables tables = group(batch, packing.shards);
    Routed routed;
    for (const auto& table : tables) {
      routed.counts.insert(routed.counts.end(), table->counts().begin(), table->counts().end());
    }
    routed.payloads = pack(batch, tables, routed.counts, packing, stager);
    last_ = tables;
    routed.route =
        std::make_unique<CpuRoute>(std::move(batch), std::move(tables), threads_, sources_);
    return routed;
  }

 private:
  void release_scratch() {
    last_.clear();
    std::vector<const float*>().swap(sources_);
    threads_.release_scratch();
  }

  // A push usually names the keys of the pull before it, and then finds them grouped.
  RoutedTables group(const Batch& batch, ShardMap shards) {
    RoutedTables tables = std::exchange(last_, {});
    if (std::exchange(last_shards_, shards) != shards) tables.clear();
    tables.resize(batch.segments().size());
    threads_.run(tables.size(), batch.size(), [&](std::size_t index) {
      const std::span<const Feature> features = batch.features_of(batch.segments()[index]);
      std::shared_ptr<RoutedKeys>& table = tables[index];
      if (table != nullptr && table->holds(features)) return;
      if (table.use_count() != 1) table = std::make_shared<RoutedKeys>();  // A route may hold it.
      table->assign(features, shards);
    });
    return tables;
  }

  std::vector<Buffer> pack(const Batch& batch, const RoutedTables& tables,
                           std::span<const std::uint32_t> counts, const Packing& packing,
                           Stager& stager) {
    const std::uint32_t shards = packing.shards.count;
    std::vector<PayloadLayout> layouts;
    std::vector<Buffer> payloads;
    std::vector<Buffer> floats;
    std::vector<Key*> key_cells(counts.size());
    std::vector<float*> row_cells(counts.size());
    for (std::uint32_t shard = 0; shard < shards; ++shard) {
      const PayloadLayout& layout = layouts.emplace_back(packing.layout(batch, counts, shard));
      payloads.push_back(stager.acquire(layout.bytes(), packing.memory[shard]));
      floats.push_back(stager.room_for_rows(payloads.back(), layout));
      for (std::size_t table = 0; table < tables.size(); ++table) {
        key_cells[table * shards + shard] = layout.keys(payloads.back(), table);
        row_cells[table * shards + shard] = layout.rows(floats.back(), table);
      }
    }
    threads_.run(tables.size(), batch.size(), [&](std::size_t index) {
      const Segment& segment = batch.segments()[index];
      tables[index]->write_keys(&key_cells[index * shards]);
      if (packing.contents == Contents::kKeys) return;
      tables[index]->write_rows(&row_cells[index * shards], batch.features_of(segment), segment.dim,
                                packing.repeats);
    });
    for (std::uint32_t shard = 0; shard < shards; ++shard) {
      stager.pack_rows(floats[shard], payloads[shard], layouts[shard]);
    }
    return payloads;
  }

  ThreadPool& threads_;
  PeakUse scratch_use_;
  RoutedTables last_;
  ShardMap last_shards_;
  std::vector<const float*> sources_;  // scratch for the routes
};

}  // namespace

std::unique_ptr<Router> make_router(ThreadPool& threads) {
  return std::make_unique<CpuRouter>(threads);
}

}  // namespace hotrow::cpu
