#include "host/cpu/table/cpu_store.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "host/base/buffer.h"
#include "host/base/peak_use.h"
#include "host/cpu/runtime/thread_scratch.h"
#include "host/cpu/table/gather.h"
#include "host/cpu/table/partitioned_table.h"
#include "host/cpu/table/ranking.h"
#include "host/cpu/table/record_copies.h"
#include "host/cpu/table/resolved_keys.h"

namespace hotrow::cpu {
namespace {

// Each partition of each table takes some pages at least, which a small budget cannot spare.
unsigned count_partitions(const StoreOptions& options, unsigned threads) {
  constexpr std::size_t kBytesPerPartition = std::size_t{16} << 20;
  const std::size_t limit = options.memory_limit + options.host_memory;
  const std::size_t most =
      limit == 0 ? threads : std::max<std::size_t>(2, limit / kBytesPerPartition);
  return std::bit_ceil(static_cast<unsigned>(std::min<std::size_t>(threads, most)));
}

class CpuStore final : public TableStore {
 public:
  CpuStore(const StoreOptions& options, ThreadPool& threads)
      : threads_(threads),
        partition_count_(count_partitions(options, threads.threads())),
        salt_(options.salt),
        pool_(options.memory_limit + options.host_memory) {}

  MemoryBudget& budget() override { return pool_.budget(); }
  std::size_t memory_limit() const override { return pool_.budget().limit(); }
  std::size_t free_bytes() const override {
    const std::size_t most = memory_limit() != 0 ? memory_limit() : usable_host_memory();
    return most - std::min(most, pool_.budget().used());
  }

  std::uint32_t add_table(const TableSpec& spec) override {
    tables_.push_back(empty_table(spec));
    return static_cast<std::uint32_t>(tables_.size() - 1);
  }

  void replace_table(std::uint32_t table, const TableSpec& spec) override {
    tables_[table] = empty_table(spec);
    resolutions_.clear();
  }

  void return_free_memory() override { pool_.release_free_pages(); }

  void redeclare(std::uint32_t number, const TableSpec& spec, std::uint64_t steps,
                 std::uint64_t skipped_rows) override {
    PartitionedTable& table = tables_[number];
    table.spec = spec;
    table.stats = {table.stats.rows, steps, skipped_rows};
    for (Partition& partition : table.partitions) partition.set_format(record_format(spec));
  }

  void reserve(std::uint32_t number, std::size_t rows, Reservation reservation) override {
    tables_[number].reserve(rows, reservation);
  }

  std::size_t bytes_to_hold(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].bytes_to_hold(rows);
  }

  void shrink(std::uint32_t table, std::size_t rows) override {
    tables_[table].shrink(rows);
    pool_.release_free_pages();
  }

  std::size_t bytes_beyond(std::uint32_t table, std::size_t rows) const override {
    return tables_[table].bytes_beyond(rows);
  }

  void limit_rows(std::uint32_t table, std::size_t rows) override {
    tables_[table].row_limit = rows;
  }

  void lookup(const Batch& batch, OnMiss on_miss) override {
    begin_call(batch);
    batch.check_offsets();
    const bool is_pull = on_miss == OnMiss::kInsert;
    if (!takes_whole_tables(batch)) return lookup_by_partition(batch, is_pull);
    // A table that needs no new row is gathered at once, while its rows are in cache.
    const auto is_ready = [&](const Segment& segment, const ThreadSlice& slice) {
      return slice.has_all() || !is_pull || tables_[segment.table].spec.admits();
    };
    const auto finish = [&](const Segment& segment, ThreadSlice& slice) {
      if (is_pull) slice.note_use(tables_[segment.table].stats.steps, true);
      gather_whole(batch, segment, slice);
    };
    resolve(batch, [&](const Segment& segment, ThreadSlice& slice) {
      slice.find(segment.dim);
      if (is_ready(segment, slice)) finish(segment, slice);
    });
    if (!is_pull || !make_room(list_needs(batch, Admission::kApply), threads_)) return;
    for_each_slice(batch, [&](const Segment& segment, ThreadSlice& slice) {
      if (is_ready(segment, slice)) return;
      slice.insert_missing();
      finish(segment, slice);
    });
    count_rows(batch);
  }

  void update(const Batch& batch, float scale) override {
    write(batch, Admission::kApply,
          [&](const Segment& segment, ThreadSlice& slice, const Terms& terms) {
            const PartitionedTable& table = tables_[segment.table];
            const OptimizerSpec& optimizer = table.spec.optimizer;
            const std::uint64_t step = table.stats.steps + 1;
            return slice.change(terms, step, [&](const Groups& groups) {
              return update_records(groups, segment.dim, optimizer.kind,
                                    step_constants(optimizer, step, segment.lr), scale);
            });
          });
    for (const Segment& segment : batch.segments()) ++tables_[segment.table].stats.steps;
  }

  void assign(const Batch& batch) override {
    write(batch, Admission::kBypass,
          [](const Segment& segment, ThreadSlice& slice, const Terms& terms) {
            return slice.change(terms, std::nullopt, [&](const Groups& groups) {
              return assign_records(groups, segment.dim);
            });
          });
  }

  void erase(const Batch& batch) override {
    begin_call(batch);
    resolve(batch, [](const Segment&, ThreadSlice& slice) {
      slice.find(0);
      slice.erase();
    });
    count_rows(batch);
  }

  void track_changes(std::uint32_t table, bool is_on) override {
    for (Partition& partition : tables_[table].partitions) partition.track_changes(is_on);
    resolutions_.clear();  // They know where rows are only if changes were being tracked.
  }

  bool tracks_changes(std::uint32_t table) const override {
    return std::ranges::all_of(tables_[table].partitions, &Partition::tracks_changes);
  }

  std::size_t capacity(std::uint32_t table) const override { return tables_[table].capacity(); }

  TableOccupancy occupancy(std::uint32_t number) const override {
    const PartitionedTable& table = tables_[number];
    TableOccupancy own;
    for (const Partition& partition : table.partitions) own.bytes += partition.bytes();
    if (memory_limit() == 0) return own;
    const RecordFormat& format = table.partitions.front().format();
    const std::size_t row_bytes =
        format.stride * sizeof(float) + (format.keeps_usage ? sizeof(Usage) : 0);
    own.rows_that_fit = std::max(
        table.stats.rows, IndexLoad::of(format.keeps_usage)
                              .rows_within(own.bytes + pool_.budget().remaining(), row_bytes));
    return own;
  }

  TableStats recent_stats(std::uint32_t table) const override { return tables_[table].stats; }
  TableStats stats(std::uint32_t table) override { return recent_stats(table); }

  Records scan(std::uint32_t table, HashRange range, const BufferPool& pool) override {
    list(table, range);
    return copy_listed(table, pool);
  }

  RangeChanges take_changes(std::uint32_t table, HashRange range, RowChoice choice,
                            const BufferPool& pool) override {
    RangeChanges changes;
    listed_keys_.clear();
    listed_records_.clear();
    for (Partition& partition : tables_[table].partitions)
      partition.take_changes(range, choice, listed_keys_, listed_records_, changes);
    changes.rows = copy_listed(table, pool);
    return changes;
  }

  std::vector<Candidate> rank(std::uint32_t table, HashRange range, std::span<const float> queries,
                              std::span<const ScoredKey> floors) override {
    list(table, range);
    return rank_records(record_format(tables_[table].spec), listed_keys_, listed_records_, queries,
                        floors, threads_);
  }

  void load(std::uint32_t number, const Records& records) override {
    const std::span<const Key> keys = records.key_list();
    if (records.weights.size() == 0) {
      const auto count = static_cast<std::uint32_t>(keys.size());
      return erase(Batch({{number, 1, packed_feature(keys.data(), count, nullptr, 1)}}));
    }
    tables_[number].load(records, listed_records_, threads_);
  }

  std::vector<std::vector<Key>> absent_keys(const Batch& batch) override {
    begin_call(batch);
    resolve(batch, [&](const Segment& segment, ThreadSlice& slice) {
      slice.find(0);
      slice.note_use(tables_[segment.table].stats.steps, false);
    });
    std::vector<std::vector<Key>> absent(batch.segments().size());
    for (std::size_t i = 0; i < absent.size(); ++i) {
      for (const ThreadSlice& slice : resolutions_[i].slices()) slice.list_missing(absent[i]);
    }
    return absent;
  }

  std::vector<std::uint32_t> enter(const Batch& batch) override {
    begin_call(batch);
    give_rows(batch, Admission::kBypass, true, [](const Segment&, ThreadSlice&) {});
    std::vector<std::uint32_t> pulls(batch.size());
    for (const Feature& feature : batch.features()) {
      const PartitionedTable& table = tables_[batch.segments()[feature.segment].table];
      if (!table.partitions.front().format().keeps_usage) continue;
      table.for_each_usage(
          {feature.keys, feature.key_count},
          [&](std::size_t i, const Usage& usage) { pulls[feature.begin + i] = usage.pulls(); });
    }
    return pulls;
  }

  std::vector<Survey> survey(const Batch& batch) override {
    std::vector<Survey> surveys;
    for (const std::vector<Key>& absent : absent_keys(batch)) {
      const PartitionedTable& table = tables_[batch.segments()[surveys.size()].table];
      surveys.push_back({table.stats, absent.size(), table.sample_usage()});
    }
    return surveys;
  }

  std::vector<std::uint64_t> remove(std::span<const TableSweep> sweeps) override {
    std::vector<std::uint64_t> removed;
    for (const TableSweep& each : sweeps) {
      PartitionedTable& table = tables_[each.table];
      const std::uint64_t before = table.stats.rows;
      threads_.run(table.partitions.size(), before,
                   [&](std::size_t i) { table.partitions[i].remove(each.sweep); });
      table.count_rows();
      removed.push_back(before - table.stats.rows);
    }
    return removed;
  }

  void synchronize() override {}

  void trim_if_stale() override {
    if (!scratch_use_.take_if_stale()) return;
    resolutions_.clear();
    term_lists_.clear();
    std::vector<const float*>().swap(sources_);
    threads_.release_scratch();
  }

 private:
  // This may free the scratch memory, so it must come before any use of that.
  void begin_call(const Batch& batch) {
    scratch_use_.note(batch.scratch_bytes());
    trim_if_stale();
  }

  void list(std::uint32_t table, HashRange range) {
    listed_keys_.clear();
    listed_records_.clear();
    for (const Partition& partition : tables_[table].partitions)
      partition.list(range, listed_keys_, listed_records_);
  }

  Records copy_listed(std::uint32_t table, const BufferPool& pool) {
    const RecordFormat format = record_format(tables_[table].spec);
    Records records = Records::allocate(format, listed_keys_.size(), pool);
    std::ranges::copy(listed_keys_, records.keys.as<Key>());
    read_records(format, listed_records_, records, threads_);
    if (format.keeps_usage) {
      tables_[table].for_each_usage(listed_keys_, [&](std::size_t i, const Usage& usage) {
        records.usage.as<SavedUsage>()[i] = usage.saved();
      });
    }
    return records;
  }

  PartitionedTable empty_table(const TableSpec& spec) {
    PartitionedTable table{.spec = spec, .partitions = {}, .stats = {}};
    for (unsigned i = 0; i < partition_count_; ++i) {
      table.partitions.emplace_back(record_format(spec), salt_, pool_);
    }
    return table;
  }

  // Where tables are many, a thread takes a whole one, and keeps it in its cache. Otherwise their
  // keys are dealt out, and it takes a partition.
  bool takes_whole_tables(const Batch& batch) const {
    return !threads_.would_share(batch.size()) ||
           std::ranges::all_of(batch.segments(), [&](const Segment& segment) {
             return std::size_t{segment.size()} * 4 * threads_.threads() <= batch.size();
           });
  }

  // Calls work(segment, slice) for each slice, on the thread that then owns its partitions.
  template <class Work>
  void for_each_slice(const Batch& batch, const Work& work) {
    const std::size_t each = takes_whole_tables(batch) ? 1 : partition_count_;
    threads_.run(batch.segments().size() * each, batch.size(), [&](std::size_t task) {
      work(batch.segments()[task / each], resolutions_[task / each].slices()[task % each]);
    });
  }

  // Makes the batch's slices, and calls work(segment, slice) for each.
  template <class Work>
  void resolve(const Batch& batch, const Work& work) {
    const std::vector<Segment>& segments = batch.segments();
    resolutions_.resize(std::max(resolutions_.size(), segments.size()));
    const bool whole = takes_whole_tables(batch);
    threads_.run(segments.size(), batch.size(), [&](std::size_t index) {
      const Segment& segment = segments[index];
      ResolvedKeys& resolution = resolutions_[index];
      if (!whole)
        return resolution.deal(tables_[segment.table].partitions, batch.features_of(segment));
      resolution.assign_whole(tables_[segment.table].partitions, batch.features_of(segment));
      work(segment, resolution.slices().front());
    });
    if (!whole) for_each_slice(batch, work);
  }

  static void gather_whole(const Batch& batch, const Segment& segment, ThreadSlice& slice) {
    thread_local ThreadVector<const float*> sources;
    sources.resize(std::max<std::size_t>(sources.size(), segment.size()));
    slice.list_sources(sources.data());
    gather(batch, segment, sources);
  }

  void lookup_by_partition(const Batch& batch, bool is_pull) {
    sources_.resize(batch.size());
    const auto list = [&](const Segment& segment, ThreadSlice& slice) {
      slice.list_sources(sources_.data() + segment.begin);
    };
    if (is_pull) {
      give_rows(batch, Admission::kApply, true, list);
    } else {
      resolve(batch, [&](const Segment& segment, ThreadSlice& slice) {
        slice.find(0);
        list(segment, slice);
      });
    }
    gather(batch, sources_, threads_);
  }

  std::vector<PartitionNeed> list_needs(const Batch& batch, Admission admission) {
    std::vector<PartitionNeed> needs;
    for (std::size_t index = 0; index < batch.segments().size(); ++index) {
      const PartitionedTable& table = tables_[batch.segments()[index].table];
      if (admission == Admission::kApply && table.spec.admits()) continue;
      std::size_t rows = table.stats.rows;
      for (const ThreadSlice& slice : resolutions_[index].slices()) {
        for (std::size_t i = 0; i < slice.partitions().size(); ++i) {
          if (slice.missing(i) == 0) continue;
          needs.push_back({&table, &slice.partitions()[i], slice.missing(i)});
          rows += slice.missing(i);
        }
      }
      if (rows != table.stats.rows) require_within_limit(table.spec.name, rows, table.row_limit);
    }
    return needs;
  }

  // Gives each distinct key a record, notes its use, and then calls work(segment, slice).
  template <class Work>
  void give_rows(const Batch& batch, Admission admission, bool is_pull, const Work& work) {
    resolve(batch, [](const Segment&, ThreadSlice& slice) { slice.find(0); });
    make_room(list_needs(batch, admission), threads_);
    for_each_slice(batch, [&](const Segment& segment, ThreadSlice& slice) {
      const PartitionedTable& table = tables_[segment.table];
      if (admission == Admission::kBypass || !table.spec.admits()) slice.insert_missing();
      slice.note_use(table.stats.steps, is_pull);
      work(segment, slice);
    });
    count_rows(batch);
  }

  // apply(segment, slice, terms) changes the records, and returns how many it skipped.
  template <class Apply>
  void write(const Batch& batch, Admission admission, const Apply& apply) {
    begin_call(batch);
    batch.check_offsets();
    const std::vector<Segment>& segments = batch.segments();
    term_lists_.resize(std::max(term_lists_.size(), segments.size()));
    std::vector<Terms> terms;
    terms.reserve(segments.size());
    for (const Segment& segment : segments)
      terms.emplace_back(batch.features_of(segment), term_lists_[terms.size()]);
    give_rows(batch, admission, false, [&](const Segment& segment, ThreadSlice& slice) {
      const std::uint64_t skipped = apply(segment, slice, terms[&segment - segments.data()]);
      if (skipped != 0) std::atomic_ref(tables_[segment.table].stats.skipped_rows) += skipped;
    });
  }

  void count_rows(const Batch& batch) {
    for (const Segment& segment : batch.segments()) tables_[segment.table].count_rows();
  }

  ThreadPool& threads_;
  unsigned partition_count_;
  std::uint64_t salt_;
  PagePool pool_;
  std::vector<PartitionedTable> tables_;

  // The rest is scratch memory, which is kept between calls.
  PeakUse scratch_use_;
  std::vector<ResolvedKeys> resolutions_;  // by segment
  std::vector<const float*> sources_;
  std::vector<std::vector<Term>> term_lists_;
  std::vector<Key> listed_keys_;
  std::vector<float*> listed_records_;
};

}  // namespace

std::unique_ptr<TableStore> make_store(const StoreOptions& options, ThreadPool& threads) {
  return std::make_unique<CpuStore>(options, threads);
}

}  // namespace hotrow::cpu
