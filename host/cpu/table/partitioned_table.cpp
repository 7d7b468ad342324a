#include "host/cpu/table/partitioned_table.h"

#include <algorithm>

#include "host/cpu/table/record_copies.h"

namespace hotrow::cpu {
namespace {

std::size_t fullest_partition(const PartitionedTable& table, std::size_t rows) {
  return fullest_part(rows, static_cast<std::uint32_t>(table.partitions.size()));
}

// Returns the positions in `keys` of each partition's keys, once it has room for all of them.
std::vector<std::vector<std::uint32_t>> deal_and_make_room(PartitionedTable& table,
                                                           std::span<const Key> keys,
                                                           std::vector<float*>& found,
                                                           ThreadPool& threads) {
  const Finder finder(table.partitions);
  std::vector<std::vector<std::uint32_t>> dealt(table.partitions.size());
  for (std::uint32_t i = 0; i < keys.size(); ++i) dealt[finder.partition_of(keys[i])].push_back(i);
  const auto surely_fit = [](const Partition& partition, const auto& positions) {
    return !partition.must_prepare_for(positions.size());
  };
  if (std::ranges::equal(table.partitions, dealt, surely_fit)) return dealt;

  found.resize(keys.size());
  finder.find(keys, found, 0);
  std::vector<PartitionNeed> needs;
  needs.reserve(dealt.size());
  for (std::size_t owner = 0; owner < dealt.size(); ++owner) {
    const auto absent =
        std::ranges::count(dealt[owner], nullptr, [&](std::uint32_t i) { return found[i]; });
    needs.push_back({&table, &table.partitions[owner], static_cast<std::size_t>(absent)});
  }
  make_room(needs, threads);
  return dealt;
}

}  // namespace

void PartitionedTable::count_rows() {
  stats.rows = 0;
  for (const Partition& partition : partitions) stats.rows += partition.size();
}

void PartitionedTable::reserve(std::size_t rows, Reservation reservation) {
  const std::size_t most = fullest_partition(*this, rows);
  const std::size_t records =
      reservation == Reservation::kWithSlack ? most : rows / partitions.size() * 7 / 8;
  std::vector<Partition::Growth> growths;
  try {
    for (const Partition& partition : partitions)
      growths.push_back(partition.allocate_for_total(most, records, 0));
  } catch (const OutOfMemory& error) {
    throw TableFull(spec.name, rows, error.what());
  }
  for (std::size_t i = 0; i < growths.size(); ++i) {
    partitions[i].grow(std::move(growths[i]));
    partitions[i].note_reserved(most);
  }
}

// Partitions shrink one at a time, since each may need the memory it frees for a smaller index.
void PartitionedTable::shrink(std::size_t rows) {
  for (Partition& partition : partitions) partition.shrink(fullest_partition(*this, rows));
}

std::size_t PartitionedTable::capacity() const {
  std::size_t total = 0;
  for (const Partition& partition : partitions) total += partition.capacity();
  return total;
}

std::size_t PartitionedTable::bytes_to_hold(std::size_t rows) const {
  std::size_t bytes = 0;
  for (const Partition& each : partitions)
    bytes += each.bytes_to_hold(fullest_partition(*this, rows));
  return bytes;
}

std::size_t PartitionedTable::bytes_beyond(std::size_t rows) const {
  std::size_t bytes = 0;
  for (const Partition& each : partitions)
    bytes += each.bytes_beyond(fullest_partition(*this, rows));
  return bytes;
}

void PartitionedTable::load(const Records& records, std::vector<float*>& scratch,
                            ThreadPool& threads) {
  const std::span<const Key> keys = records.key_list();
  const auto dealt = deal_and_make_room(*this, keys, scratch, threads);
  // Each task loads one partition, so that no two threads fault in the same new page.
  const RecordFormat format = record_format(spec);
  threads.run(dealt.size(), cache_lines(format, keys.size()),
              [&](std::size_t owner) { partitions[owner].load(records, dealt[owner]); });
  count_rows();
  if (records.usage.size() == 0 || !format.keeps_usage) return;
  for_each_usage(keys, [&](std::size_t i, Usage& usage) {
    usage = Usage::restored(keys[i], records.usage.as<SavedUsage>()[i]);
  });
}

std::vector<Usage> PartitionedTable::sample_usage() const {
  std::size_t used = 0;
  for (const Partition& partition : partitions) used += partition.rows_used();
  const auto apart = ceil_div<std::size_t>(used, kUsageSamples);
  std::vector<Usage> sample;
  for (const Partition& partition : partitions) {
    for (std::size_t row = 0; row < partition.rows_used(); row += apart) {
      const Usage& usage = partition.usage(static_cast<std::uint32_t>(row));
      if (usage.is_live()) sample.push_back(usage);
    }
  }
  return sample;
}

bool make_room(const std::vector<PartitionNeed>& needs, ThreadPool& threads) {
  std::vector<Partition::Growth> growths = with_slack([&](double slack) {
    std::vector<Partition::Growth> all;
    all.reserve(needs.size());
    for (const auto& [table, partition, keys] : needs) {
      try {
        all.push_back(partition->allocate_for(keys, slack));
      } catch (const OutOfMemory& error) {
        throw TableFull(table->spec.name, table->stats.rows + keys, error.what());
      }
    }
    return all;
  });
  std::size_t new_buckets = 0;
  for (const auto& growth : growths) new_buckets += growth.buckets.size() / sizeof(Bucket);
  threads.run(needs.size(), new_buckets,
              [&](std::size_t i) { needs[i].partition->grow(std::move(growths[i])); });
  return !needs.empty();
}

}  // namespace hotrow::cpu
