#include "host/rows/records.h"

#include <xxhash.h>

#include <algorithm>
#include <vector>

namespace hotrow {
namespace {

constexpr std::array kColumns = {&Records::keys, &Records::weights, &Records::state,
                                 &Records::usage};

std::span<std::byte> cell(const Records& records, Buffer Records::* column, std::size_t row) {
  const std::size_t width = (records.*column).size() / records.size();
  return {(records.*column).data() + row * width, width};
}

}  // namespace

Records Records::allocate(const RecordFormat& format, std::size_t count, const BufferPool& pool) {
  return {pool.acquire(count * sizeof(Key)), pool.acquire(count * format.dim * sizeof(float)),
          pool.acquire(count * format.state_floats() * sizeof(float)),
          pool.acquire(format.keeps_usage ? count * sizeof(SavedUsage) : 0)};
}

Records Records::slice(std::size_t first, std::size_t count) const {
  Records part;
  if (count == 0) return part;
  for (const auto column : kColumns) {
    const std::size_t width = cell(*this, column, 0).size();
    part.*column = (this->*column).slice(first * width, count * width);
  }
  return part;
}

void Records::copy_row(std::size_t to, const Records& source, std::size_t from) const {
  if (to == from && keys.data() == source.keys.data()) return;
  for (const auto column : kColumns) {
    std::ranges::copy(cell(source, column, from), cell(*this, column, to).begin());
  }
}

std::vector<Records> Records::by_shard(ShardMap shards, const BufferPool& pool) const {
  std::vector<std::size_t> counts(shards.count);
  for (const Key key : key_list()) ++counts[shards.shard_of(key)];
  std::vector<Records> shares(shards.count);
  for (std::size_t shard = 0; shard < shares.size() && size() != 0; ++shard) {
    for (const auto column : kColumns)
      shares[shard].*column = pool.acquire(counts[shard] * cell(*this, column, 0).size());
  }
  for (std::size_t row = 0; row < size(); ++row) {
    const std::uint32_t shard = shards.shard_of(key_list()[row]);
    shares[shard].copy_row(shares[shard].size() - counts[shard]--, *this, row);
  }
  return shares;
}

void Records::write_to(std::byte* to) const {
  for (const auto column : kColumns)
    to = std::copy_n((this->*column).data(), (this->*column).size(), to);
}

void Records::read_from(const std::byte* from) const {
  for (const auto column : kColumns) {
    std::copy_n(from, (this->*column).size(), (this->*column).data());
    from += (this->*column).size();
  }
}

std::uint64_t Records::hash_row(std::size_t row, std::uint64_t seed) const {
  thread_local std::vector<std::byte> record;
  const std::span<const std::byte> first = cell(*this, &Records::weights, row);
  const std::span<const std::byte> second = cell(*this, &Records::state, row);
  record.assign(first.begin(), first.end());
  record.insert(record.end(), second.begin(), second.end());
  return XXH3_64bits_withSeed(record.data(), record.size(), seed);
}

void add_shard(TableOccupancy& total, const TableOccupancy& shard) {
  using T = TableOccupancy;
  for (const auto field :
       {&T::bytes, &T::host_bytes, &T::rows_that_fit, &T::evicted, &T::expired, &T::unadmitted,
        &T::refused_calls, &T::gpu_rows, &T::pulled_keys, &T::gpu_hits}) {
    total.*field += shard.*field;
  }
}

bool all_finite(std::span<const float> values) {
  std::uint32_t bad = 0;
  for (const float value : values) bad |= non_finite(value);
  return bad == 0;
}

}  // namespace hotrow
