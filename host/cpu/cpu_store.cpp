#include "host/cpu/cpu_store.h"

#include <bit>
#include <numeric>

#include "host/cpu/gather.h"
#include "host/cpu/key_groups.h"
#include "host/cpu/partition.h"
#include "host/cpu/reduce.h"

namespace hotrow::cpu {
namespace {

struct PartitionedTable {
  TableSpec spec;
  std::vector<Partition> partitions;
  TableStats stats;
};

// The keys of a batch that fall in one partition. Each is one task, so its thread owns the
// partition meanwhile.
struct Share {
  PartitionedTable* table = nullptr;
  Partition* partition = nullptr;
  const Segment* segment = nullptr;
  std::vector<Key> keys;
  std::vector<std::uint32_t> positions;

  KeyGroups groups;
  std::vector<std::uint32_t> rows;  // of the keys last given to find()
  std::vector<float*> records;
  std::uint64_t skipped = 0;

  std::vector<Key> missing;
  KeyGroups missing_groups;
  std::vector<std::uint32_t> new_rows;

  void find(std::span<const Key> wanted) {
    rows.resize(wanted.size());
    partition->find(wanted, rows);
  }

  void find_missing(std::span<const Key> wanted) {
    find(wanted);
    missing.clear();
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (rows[i] == kNoRow) missing.push_back(wanted[i]);
    }
    missing_groups.assign(missing);
    new_rows.resize(missing_groups.distinct().size());
  }

  Partition::Growth allocate(double slack) const {
    try {
      return partition->allocate_for(new_rows.size(), slack);
    } catch (const OutOfMemory& error) {
      throw table_full(table->spec.name, table->stats.rows + new_rows.size(), error.what());
    }
  }

  void insert_missing() {
    if (missing.empty()) return;
    partition->insert(missing_groups.distinct(), new_rows);
    std::size_t next = 0;
    for (std::uint32_t& row : rows) {
      if (row == kNoRow) row = new_rows[missing_groups.group_of(next++)];
    }
  }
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

  void lookup(const Batch& batch, OnMiss on_miss) override {
    split(batch);
    sources_.resize(batch.size());
    if (on_miss == OnMiss::kInsert) {
      for_each_share(batch, [](Share& share) { share.find_missing(share.keys); });
      make_room(batch);
    }
    for_each_share(batch, [&](Share& share) {
      if (on_miss == OnMiss::kInsert) {
        share.insert_missing();
      } else {
        share.find(share.keys);
      }
      for (std::size_t i = 0; i < share.rows.size(); ++i) {
        const std::uint32_t row = share.rows[i];
        sources_[share.positions[i]] = row == kNoRow ? zero_row() : share.partition->record(row);
      }
    });
    count_rows(batch);
    gather(batch, sources_, threads_);
  }

  void update(const Batch& batch, float scale) override {
    write(batch, [&](const Share& share, const Groups& groups) {
      const OptimizerSpec& optimizer = share.table->spec.optimizer;
      const auto step = step_constants(optimizer, share.table->stats.steps + 1, share.segment->lr);
      return update_records(groups, share.segment->dim, optimizer.kind, step, scale);
    });
    for (const Segment& segment : batch.segments()) ++tables_[segment.table].stats.steps;
  }

  void assign(const Batch& batch) override {
    write(batch, [](const Share& share, const Groups& groups) {
      return assign_records(groups, share.segment->dim);
    });
  }

  void erase(const Batch& batch) override {
    split(batch);
    for_each_share(batch, [](Share& share) {
      for (const Key key : share.keys) share.partition->erase(key);
    });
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
  std::span<Share> shares_of(const Batch& batch) {
    return {shares_.data(), batch.segments().size() * partition_count_};
  }

  template <class Work>
  void for_each_share(const Batch& batch, const Work& work) {
    const std::span<Share> shares = shares_of(batch);
    threads_.run(shares.size(), batch.size(), [&](std::size_t index) { work(shares[index]); });
  }

  // Deals the batch's keys out to the shares, keeping their order.
  void split(const Batch& batch) {
    batch.check_offsets();
    shares_.resize(std::max(shares_.size(), batch.segments().size() * partition_count_));
    threads_.run(batch.segments().size(), batch.size(), [&](std::size_t index) {
      const Segment& segment = batch.segments()[index];
      Share* const shares = &shares_[index * partition_count_];
      for (unsigned part = 0; part < partition_count_; ++part) {
        Share& share = shares[part];
        share.table = &tables_[segment.table];
        share.partition = &share.table->partitions[part];
        share.segment = &segment;
        share.keys.clear();
        share.positions.clear();
      }
      for (const Feature& feature : batch.features_of(segment)) deal(feature, shares);
    });
  }

  void deal(const Feature& feature, Share* shares) const {
    if (partition_count_ == 1) {
      shares->keys.insert(shares->keys.end(), feature.keys, feature.keys + feature.key_count);
      shares->positions.resize(shares->keys.size());
      std::iota(shares->positions.end() - feature.key_count, shares->positions.end(),
                feature.begin);
      return;
    }
    for (std::uint32_t i = 0; i < feature.key_count; ++i) {
      // The low bits of the hash, since the top ones choose the bucket.
      Share& share = shares[hash_key(feature.keys[i], salt_) & (partition_count_ - 1)];
      share.keys.push_back(feature.keys[i]);
      share.positions.push_back(feature.begin + i);
    }
  }

  // For the missing keys of all shares, or of none.
  void make_room(const Batch& batch) {
    const std::span<Share> shares = shares_of(batch);
    std::vector<Partition::Growth> growths = with_slack([&](double slack) {
      std::vector<Partition::Growth> all;
      all.reserve(shares.size());
      for (const Share& share : shares) all.push_back(share.allocate(slack));
      return all;
    });
    std::size_t new_buckets = 0;
    for (const Partition::Growth& growth : growths)
      new_buckets += growth.buckets.size() / sizeof(Bucket);
    threads_.run(shares.size(), new_buckets,
                 [&](std::size_t i) { shares[i].partition->grow(std::move(growths[i])); });
  }

  // Gives each distinct key a record, then lets `apply` change them and count those it skipped.
  template <class Apply>
  void write(const Batch& batch, const Apply& apply) {
    split(batch);
    terms_.resize(batch.size());
    threads_.run(batch.features().size(), batch.size(),
                 [&](std::size_t index) { list_terms(batch.features()[index], terms_); });
    for_each_share(batch, [](Share& share) {
      share.groups.assign(share.keys);
      share.groups.list_members(share.positions);
      share.find_missing(share.groups.distinct());
      share.records.resize(share.rows.size());
    });
    make_room(batch);
    for_each_share(batch, [&](Share& share) {
      share.insert_missing();
      for (std::size_t i = 0; i < share.rows.size(); ++i) {
        share.records[i] = share.partition->record(share.rows[i]);
      }
      share.skipped = apply(share, Groups{share.groups, terms_, share.records});
    });
    for (const Share& share : shares_of(batch)) share.table->stats.skipped_rows += share.skipped;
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
  std::vector<Share> shares_;
  std::vector<const float*> sources_;
  std::vector<Term> terms_;
};

}  // namespace

std::unique_ptr<TableStore> make_store(const StoreOptions& options, ThreadPool& threads) {
  return std::make_unique<CpuStore>(options, threads);
}

}  // namespace hotrow::cpu
