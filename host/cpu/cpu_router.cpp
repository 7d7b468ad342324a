#include "host/cpu/cpu_router.h"

#include <array>
#include <vector>

#include "host/backend/payload_cells.h"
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
  bool holds(std::span<const Feature> features, std::uint32_t home) const {
    return home == home_ && groups_.holds(keys_of(features));
  }
  std::span<const std::uint32_t> counts() const { return counts_; }

  void assign(std::span<const Feature> features, ShardMap shards, std::uint32_t home) {
    home_ = home;
    groups_.assign(keys_of(features));
    counts_.assign(shards.count, 0);
    places_.resize(groups_.distinct().size());
    std::ranges::transform(groups_.distinct(), places_.begin(), [&](Key key) {
      const std::uint32_t shard = shards.shard_of(key, home);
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
  std::uint32_t home_ = kNoHome;
  std::vector<Place> places_;          // by group
  std::vector<std::uint32_t> counts_;  // by shard
};

using RoutedTables = std::vector<std::shared_ptr<RoutedKeys>>;  // by segment

class CpuRoute final : public Route {
 public:
  CpuRoute(Batch batch, RoutedTables tables, Packed keys, ThreadPool& threads,
           std::vector<const float*>& sources)
      : batch_(std::move(batch)),
        tables_(std::move(tables)),
        keys_(std::move(keys)),
        threads_(threads),
        sources_(sources) {}

  Packed take_keys() override { return std::move(keys_); }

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
  Packed keys_;
  ThreadPool& threads_;
  std::vector<const float*>& sources_;
};

class CpuRouter final : public Router {
 public:
  explicit CpuRouter(ThreadPool& threads) : threads_(threads) {}

  std::unique_ptr<Route> route(Batch batch, const Packing& packing, Stager& stager) override {
    RoutedTables tables = group(batch, packing.shards);
    Packed keys = fill(batch, tables, packing, stager);
    return std::make_unique<CpuRoute>(std::move(batch), std::move(tables), std::move(keys),
                                      threads_, sources_);
  }

  Packed pack(const Batch& batch, const Packing& packing, Stager& stager) override {
    return fill(batch, group(batch, packing.shards), packing, stager);
  }

 private:
  void release_scratch() {
    recent_.clear();
    std::vector<const float*>().swap(sources_);
    threads_.release_scratch();
  }

  RoutedTables group(const Batch& batch, ShardMap shards) {
    batch.check_offsets();
    scratch_use_.note(batch.scratch_bytes());
    if (scratch_use_.take_if_stale()) release_scratch();
    if (std::exchange(last_shards_, shards) != shards) recent_.clear();
    RoutedTables tables(batch.segments().size());
    recent_.resize(std::max(recent_.size(), tables.size()));
    threads_.run(tables.size(), batch.size(), [&](std::size_t index) {
      const Segment& segment = batch.segments()[index];
      const std::span<const Feature> features = batch.features_of(segment);
      auto& [newer, older] = recent_[index];
      for (const auto* const known : {&newer, &older}) {
        if (*known == nullptr || !(*known)->holds(features, segment.home)) continue;
        tables[index] = *known;
        return;
      }
      std::shared_ptr<RoutedKeys> table = std::move(older);
      if (table.use_count() != 1) table = std::make_shared<RoutedKeys>();  // A route may hold it.
      table->assign(features, shards, segment.home);
      older = std::exchange(newer, table);
      tables[index] = std::move(table);
    });
    return tables;
  }

  Packed fill(const Batch& batch, const RoutedTables& tables, const Packing& packing,
              Stager& stager) {
    std::vector<std::uint32_t> counts;
    for (const auto& table : tables)
      counts.insert(counts.end(), table->counts().begin(), table->counts().end());
    PayloadCells cells(batch, packing, std::move(counts), stager);
    threads_.run(tables.size(), batch.size(), [&](std::size_t index) {
      const Segment& segment = batch.segments()[index];
      const std::size_t first = index * packing.shards.count;
      tables[index]->write_keys(&cells.keys()[first]);
      if (packing.contents == Contents::kKeys) return;
      tables[index]->write_rows(&cells.rows()[first], batch.features_of(segment), segment.dim,
                                packing.repeats);
    });
    return cells.finish();
  }

  ThreadPool& threads_;
  PeakUse scratch_use_;
  // Each segment's last two groupings, the newer first.
  std::vector<std::array<std::shared_ptr<RoutedKeys>, 2>> recent_;
  ShardMap last_shards_;
  std::vector<const float*> sources_;  // scratch for the routes
};

}  // namespace

std::unique_ptr<Router> make_router(ThreadPool& threads) {
  return std::make_unique<CpuRouter>(threads);
}

}  // namespace hotrow::cpu
