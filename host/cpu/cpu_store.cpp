#include "host/cpu/cpu_store.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "host/cpu/gather.h"
#include "host/cpu/resolution.h"

namespace hotrow::cpu {
namespace {

struct PartitionedTable {
  TableSpec spec;
  std::vector<Partition> partitions;
  TableStats stats;
};

class CpuStore final : public TableStore {
 public:
  CpuStore(const StoreOptions& options, ThreadPool& threads)
      : threads_(threads),
        partition_count_(std::bit_ceil(threads.threads())),
        salt_(options.salt),
        budget_(options.memory_limit) {}

  std::uint32_t add_table(const TableSpec& spec) override {
    PartitionedTable table{.spec = spec, .partitions = {}, .stats = {}};
    for (unsigned i = 0; i < partition_count_; ++i) {
      table.partitions.emplace_back(record_format(spec), salt_, budget_);
    }
    tables_.push_back(std::move(table));
    return static_cast<std::uint32_t>(tables_.size() - 1);
  }

  void reserve(std::uint32_t number, std::size_t rows) override {
    PartitionedTable& table = tables_[number];
    const std::size_t each = fullest_part(rows, partition_count_);
    std::vector<Partition::Growth> growths;
    try {
      for (const Partition& partition : table.partitions) {
        growths.push_back(
            partition.allocate_for(each - std::min<std::size_t>(each, partition.size()), 0));
      }
    } catch (const OutOfMemory& error) {
      throw table_full(table.spec.name, rows, error.what());
    }
    for (std::size_t i = 0; i < growths.size(); ++i)
      table.partitions[i].grow(std::move(growths[i]));
  }

  void lookup(const Batch& batch, OnMiss on_miss) override {
    sources_.resize(batch.size());
    resolve(batch, on_miss);
    for_each_share(batch, [&](const Segment& segment, Resolution& resolution, unsigned part) {
      Share& share = resolution.share(part);
      if (on_miss == OnMiss::kInsert) share.insert_missing();
      share.list_sources(sources_.data() + segment.begin);
    });
    count_rows(batch);
    gather(batch, sources_, threads_);
  }

  void update(const Batch& batch, float scale) override {
    write(batch, [&](const Segment& segment, const Groups& groups) {
      const PartitionedTable& table = tables_[segment.table];
      const OptimizerSpec& optimizer = table.spec.optimizer;
      return update_records(groups, segment.dim, optimizer.kind,
                            step_constants(optimizer, table.stats.steps + 1, segment.lr), scale);
    });
    for (const Segment& segment : batch.segments()) ++tables_[segment.table].stats.steps;
  }

  void assign(const Batch& batch) override {
    write(batch, [](const Segment& segment, const Groups& groups) {
      return assign_records(groups, segment.dim);
    });
  }

  void erase(const Batch& batch) override {
    resolve(batch, OnMiss::kZeros);
    for_each_share(batch, [](const Segment&, Resolution& resolution, unsigned part) {
      resolution.share(part).erase();
    });
    for (Resolution& resolution : resolutions_) resolution.forget();
    count_rows(batch);
  }

  TableStats recent_stats(std::uint32_t table) const override { return tables_[table].stats; }
  TableStats stats(std::uint32_t table) override { return recent_stats(table); }

  Records scan(std::uint32_t table, HashRange range) override {
    Records records;
    for (const Partition& partition : tables_[table].partitions) partition.scan(range, records);
    return records;
  }

  void synchronize() override {}

 private:
  // Calls work(segment, its resolution, partition number) for each, on the thread that then owns
  // that partition. Where tables are many, a thread takes a whole one, and keeps it in its cache.
  template <class Work>
  void for_each_share(const Batch& batch, const Work& work) {
    const std::vector<Segment>& segments = batch.segments();
    const bool whole_tables = std::ranges::all_of(segments, [&](const Segment& segment) {
      return std::size_t{segment.size()} * 4 * threads_.threads() <= batch.size();
    });
    const unsigned per_task = whole_tables ? partition_count_ : 1;
    threads_.run(
        segments.size() * partition_count_ / per_task, batch.size(), [&](std::size_t task) {
          for (std::size_t share = task * per_task; share < (task + 1) * per_task; ++share) {
            const std::size_t index = share / partition_count_;
            work(segments[index], resolutions_[index],
                 static_cast<unsigned>(share % partition_count_));
          }
        });
  }

  // Finds the batch's keys and, if they are to be inserted, makes room. It changes no row.
  void resolve(const Batch& batch, OnMiss on_miss) {
    batch.check_offsets();
    const std::vector<Segment>& segments = batch.segments();
    resolutions_.resize(std::max(resolutions_.size(), segments.size()));
    threads_.run(segments.size(), batch.size(), [&](std::size_t index) {
      resolutions_[index].assign(tables_[segments[index].table].partitions,
                                 batch.features_of(segments[index]), salt_);
    });
    for_each_share(batch, [](const Segment&, Resolution& resolution, unsigned part) {
      resolution.share(part).find();
    });
    if (on_miss == OnMiss::kInsert) make_room(batch);
  }

  // For the missing keys of all shares, or of none.
  void make_room(const Batch& batch) {
    const std::size_t shares = batch.segments().size() * partition_count_;
    std::vector<Partition::Growth> growths = with_slack([&](double slack) {
      std::vector<Partition::Growth> all(shares);
      for (std::size_t i = 0; i < shares; ++i) all[i] = allocate(batch, i, slack);
      return all;
    });
    std::size_t new_buckets = 0;
    for (const auto& growth : growths) new_buckets += growth.buckets.size() / sizeof(Bucket);
    threads_.run(shares, new_buckets,
                 [&](std::size_t i) { share_at(i).partition().grow(std::move(growths[i])); });
  }

  Share& share_at(std::size_t index) {
    return resolutions_[index / partition_count_].share(index % partition_count_);
  }

  Partition::Growth allocate(const Batch& batch, std::size_t index, double slack) {
    const Share& share = share_at(index);
    try {
      return share.partition().allocate_for(share.missing(), slack);
    } catch (const OutOfMemory& error) {
      const PartitionedTable& table = tables_[batch.segments()[index / partition_count_].table];
      throw table_full(table.spec.name, table.stats.rows + share.missing(), error.what());
    }
  }

  // Gives each distinct key a record, then lets `apply` change them and count those it skipped.
  template <class Apply>
  void write(const Batch& batch, const Apply& apply) {
    const std::vector<Segment>& segments = batch.segments();
    resolve(batch, OnMiss::kInsert);
    term_lists_.resize(std::max(term_lists_.size(), segments.size()));
    std::vector<Terms> terms;
    terms.reserve(segments.size());
    for (const Segment& segment : segments)
      terms.emplace_back(batch.features_of(segment), term_lists_[terms.size()]);
    for_each_share(batch, [&](const Segment& segment, Resolution& resolution, unsigned part) {
      Share& share = resolution.share(part);
      share.insert_missing();
      const std::uint64_t skipped = apply(segment, share.groups(terms[&segment - segments.data()]));
      if (skipped != 0) std::atomic_ref(tables_[segment.table].stats.skipped_rows) += skipped;
    });
    count_rows(batch);
  }

  void count_rows(const Batch& batch) {
    for (const Segment& segment : batch.segments()) {
      PartitionedTable& table = tables_[segment.table];
      table.stats.rows = 0;
      for (const Partition& partition : table.partitions) table.stats.rows += partition.size();
    }
  }

  ThreadPool& threads_;
  unsigned partition_count_;
  std::uint64_t salt_;
  MemoryBudget budget_;
  std::vector<PartitionedTable> tables_;

  // Scratch, kept between calls.
  std::vector<Resolution> resolutions_;  // by segment
  std::vector<const float*> sources_;
  std::vector<std::vector<Term>> term_lists_;
};

}  // namespace

std::unique_ptr<TableStore> make_store(const StoreOptions& options, ThreadPool& threads) {
  return std::make_unique<CpuStore>(options, threads);
}

}  // namespace hotrow::cpu
