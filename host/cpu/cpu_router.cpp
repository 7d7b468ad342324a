#include "host/cpu/cpu_router.h"

#include <vector>

#include "host/cpu/gather.h"
#include "host/cpu/key_groups.h"
#include "host/cpu/reduce.h"

namespace hotrow::cpu {
namespace {

class CpuRoute final : public Route {
 public:
  CpuRoute(Batch batch, ShardMap shards, ThreadPool& threads)
      : batch_(std::move(batch)),
        threads_(threads),
        tables_(batch_.segments().size()),
        counts_(tables_.size() * shards.count) {
    batch_.check_offsets();
    for_each_table([&](const Segment& segment, RoutedTable& table, std::size_t index) {
      std::vector<Key> keys;
      keys.reserve(segment.size());
      for (const Feature& feature : batch_.features_of(segment)) {
        keys.insert(keys.end(), feature.keys, feature.keys + feature.key_count);
      }
      table.groups.assign(keys);
      table.places.reserve(table.groups.distinct().size());
      for (const Key key : table.groups.distinct()) {
        const auto cell = static_cast<std::uint32_t>(index * shards.count + shards.shard_of(key));
        table.places.push_back({cell, counts_[cell]++});
      }
    });
  }

  std::span<const std::uint32_t> counts() const override { return counts_; }

  void write_keys(std::span<Key* const> cells) override {
    for_each_table([&](const Segment&, const RoutedTable& table, std::size_t) {
      for (std::size_t group = 0; group < table.places.size(); ++group) {
        cells[table.places[group].cell][table.places[group].rank] = table.groups.distinct()[group];
      }
    });
  }

  void expand(std::span<float* const> cells) override {
    std::vector<const float*> sources(batch_.size());
    for_each_table([&](const Segment& segment, const RoutedTable& table, std::size_t) {
      for (std::uint32_t i = 0; i < segment.size(); ++i) {
        sources[segment.begin + i] =
            table.places[table.groups.group_of()[i]].row(cells, segment.dim);
      }
    });
    gather(batch_, sources, threads_);
  }

  void reduce(std::span<float* const> cells, Repeats repeats) override {
    for_each_table([&](const Segment& segment, const RoutedTable& table, std::size_t) {
      std::vector<Term> storage;
      const Terms terms(batch_.features_of(segment), storage);
      std::vector<float*> targets;
      targets.reserve(table.places.size());
      for (const Place place : table.places) targets.push_back(place.row(cells, segment.dim));
      store_groups({table.groups, terms, {}, targets}, segment.dim, repeats);
    });
  }

 private:
  struct Place {
    std::uint32_t cell;
    std::uint32_t rank;

    float* row(std::span<float* const> cells, std::size_t dim) const {
      return cells[cell] + rank * dim;
    }
  };

  struct RoutedTable {
    KeyGroups groups;
    std::vector<Place> places;  // one per group
  };

  template <class Work>
  void for_each_table(const Work& work) {
    threads_.run(tables_.size(), batch_.size(),
                 [&](std::size_t index) { work(batch_.segments()[index], tables_[index], index); });
  }

  Batch batch_;
  ThreadPool& threads_;
  std::vector<RoutedTable> tables_;
  std::vector<std::uint32_t> counts_;
};

class CpuRouter final : public Router {
 public:
  explicit CpuRouter(ThreadPool& threads) : threads_(threads) {}

  std::unique_ptr<Route> route(Batch batch, ShardMap shards) override {
    return std::make_unique<CpuRoute>(std::move(batch), shards, threads_);
  }

 private:
  ThreadPool& threads_;
};

}  // namespace

std::unique_ptr<Router> make_router(ThreadPool& threads) {
  return std::make_unique<CpuRouter>(threads);
}

}  // namespace hotrow::cpu
