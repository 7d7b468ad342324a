#include "host/cpu/resolution.h"

#include <algorithm>
#include <utility>

#include "host/cpu/gather.h"
#include "host/cpu/simd.h"

namespace hotrow::cpu {

void Share::find() {
  if (all_found_) return;
  if (!grouped_) groups_.assign(keys_);
  grouped_ = true;
  const std::span<const Key> distinct = groups_.distinct();
  rows_.resize(distinct.size());
  partition_->find(distinct, rows_);
  missing_.clear();
  for (std::size_t group = 0; group < rows_.size(); ++group) {
    if (rows_[group] == kNoRow) missing_.push_back(distinct[group]);
  }
  all_found_ = missing_.empty();
}

void Share::insert_missing() {
  if (all_found_) return;
  std::vector<std::uint32_t> new_rows(missing_.size());
  partition_->insert(missing_, new_rows);
  auto next = new_rows.begin();
  for (std::uint32_t& row : rows_) {
    if (row == kNoRow) row = *next++;
  }
  missing_.clear();
  all_found_ = true;
}

void Share::erase() const {
  for (const Key key : groups_.distinct()) partition_->erase(key);
}

void Share::list_sources(const float** sources) const {
  const std::span<const std::uint32_t> group_of = groups_.group_of();
  const Partition::RecordsRef records = partition_->records();
  const float* const zeros = zero_row();
  for (std::size_t i = 0; i < group_of.size(); ++i) {
    const std::uint32_t row = rows_[group_of[i]];
    sources[positions_.empty() ? i : positions_[i]] = row == kNoRow ? zeros : records[row];
  }
}

Groups Share::groups(const Terms& terms) const {
  thread_local std::vector<float*> targets;
  targets.resize(rows_.size());
  std::ranges::transform(
      rows_, targets.begin(),
      [records = partition_->records()](std::uint32_t row) { return records[row]; });
  return {groups_, terms, positions_, targets};
}

void Resolution::assign(std::span<Partition> partitions, std::span<const Feature> features,
                        std::uint64_t salt) {
  if (partitions_ == partitions.data() && keys_.equals(features)) return;
  forget();  // in case memory runs out below
  keys_.assign(features);
  shares_.resize(partitions.size());
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    shares_[i].partition_ = &partitions[i];
    shares_[i].keys_ = keys_.all();
    shares_[i].grouped_ = shares_[i].all_found_ = false;
  }
  if (shares_.size() > 1) deal(salt);
  partitions_ = partitions.data();
}

// A stable counting sort on the low bits of the hash, since the top ones choose the bucket.
void Resolution::deal(std::uint64_t salt) {
  struct Cursor {
    Key* key;
    std::uint32_t* position;
  };
  thread_local std::vector<std::uint8_t> owners;
  const std::span<const Key> keys = keys_.all();
  owners.resize(keys.size());
  vectorised([&, owner = owners.data(), mask = shares_.size() - 1] {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      owner[i] = static_cast<std::uint8_t>(hash_key(keys[i], salt) & mask);
    }
  });
  std::vector<std::size_t> sizes(shares_.size());
  for (const std::uint8_t owner : owners) ++sizes[owner];
  std::vector<Cursor> cursors;
  cursors.reserve(shares_.size());
  for (Share& share : shares_) {
    share.dealt_keys_.resize(sizes[cursors.size()]);
    share.positions_.resize(share.dealt_keys_.size());
    share.keys_ = share.dealt_keys_;
    cursors.push_back({share.dealt_keys_.data(), share.positions_.data()});
  }
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    Cursor& cursor = cursors[owners[i]];
    *cursor.key++ = keys[i];
    *cursor.position++ = i;
  }
}

}  // namespace hotrow::cpu
