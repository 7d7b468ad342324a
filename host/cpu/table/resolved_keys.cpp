#include "host/cpu/table/resolved_keys.h"

#include <algorithm>
#include <numeric>

#include "host/cpu/runtime/thread_scratch.h"
#include "host/cpu/table/gather.h"
#include "host/cpu/table/record_copies.h"

namespace hotrow::cpu {

void ThreadSlice::group(std::span<Partition> partitions, std::span<const Key> keys) {
  has_all_ = false;
  partitions_ = partitions;
  const Finder finder(partitions);
  groups_.assign(keys, &finder);
  is_grouped_ = true;
}

std::uint64_t ThreadSlice::erasures() const {
  std::uint64_t sum = 0;
  for (const Partition& partition : partitions_) sum += partition.erasures();
  return sum;
}

void ThreadSlice::find(std::size_t floats) {
  if (!is_grouped_) group(partitions_, dealt_keys_);
  if (has_all_ && erasures_seen_ == erasures()) return;
  has_all_ = false;
  pulled_in_step_.reset();
  erasures_seen_ = erasures();
  const std::span<const Key> distinct = groups_.distinct();
  const Finder finder(partitions_);
  records_.resize(distinct.size());
  places_.resize(partitions_.front().tracks_changes() ? distinct.size() : 0);
  // Rows are prefetched while probing only if they will still be in cache when they are read.
  constexpr std::size_t kCachedFloats = (std::size_t{256} << 10) / sizeof(float);
  finder.find(distinct, records_, distinct.size() * floats <= kCachedFloats ? floats : 0, places_);
  missing_.resize(partitions_.size());
  for (auto& groups : missing_) groups.clear();
  for (std::uint32_t group = 0; group < records_.size(); ++group) {
    if (records_[group] == nullptr) missing_[finder.partition_of(distinct[group])].push_back(group);
  }
  has_all_ = std::ranges::all_of(missing_, [](const auto& groups) { return groups.empty(); });
}

void ThreadSlice::insert_missing() {
  if (has_all_) return;
  for (std::size_t i = 0; i < partitions_.size(); ++i) {
    partitions_[i].insert(groups_.distinct(), missing_[i], records_, places_);
    missing_[i].clear();
  }
  has_all_ = true;
}

void ThreadSlice::erase() const {
  const Finder finder(partitions_);
  for (const Key key : groups_.distinct()) partitions_[finder.partition_of(key)].erase(key);
}

void ThreadSlice::list_missing(std::vector<Key>& keys) const {
  for (const auto& groups : missing_) {
    for (const std::uint32_t group : groups) keys.push_back(groups_.distinct()[group]);
  }
}

void ThreadSlice::note_use(std::uint64_t step, bool is_pull) {
  if (!format().keeps_usage || pulled_in_step_ == step) return;
  note_changes();
  if (is_pull) pulled_in_step_ = step;
  const Finder finder(partitions_);
  usages_.clear();
  for (const Key key : groups_.distinct()) {
    Usage* const usage = partitions_[finder.partition_of(key)].usage_of(key);
    if (usage == nullptr) continue;
    prefetch(usage);
    usages_.push_back(usage);
  }
  for (Usage* const usage : usages_) usage->note(step, is_pull);
}

void ThreadSlice::note_changes() const {
  const std::span<const Key> keys = groups_.distinct();
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (i + kPrefetchDistance < places_.size()) {
      const auto [partition, row] = places_[i + kPrefetchDistance];
      if (row != kNoRow) partitions_[partition].prefetch_change(row, keys[i + kPrefetchDistance]);
    }
    const auto [partition, row] = places_[i];
    if (row != kNoRow) partitions_[partition].note_change(row, keys[i]);
  }
}

std::span<float* const> ThreadSlice::plain_records(bool with_state) {
  const RecordFormat stored = format();
  if (!stored.is_narrow()) return records_;
  const std::size_t width = with_state ? stored.floats : stored.dim;
  copied_floats_.resize(std::max(copied_floats_.size(), records_.size() * width));
  copies_.resize(records_.size());
  vectorised([&] {
    for (std::size_t group = 0; group < records_.size(); ++group) {
      if (group + kPrefetchDistance < records_.size())
        prefetch(records_[group + kPrefetchDistance],
                 with_state ? stored.stride : stored.state_offset);
      const float* const record = records_[group];
      float* const copy = copies_[group] =
          record == nullptr ? nullptr : &copied_floats_[group * width];
      if (record == nullptr) continue;
      load_weights(stored, record, copy);
      copy_floats(copy + stored.dim, record + stored.state_offset, width - stored.dim);
    }
  });
  return copies_;
}

// Skipped rows are stored too, which is harmless since they round to what they were.
void ThreadSlice::store_copies(std::optional<std::uint64_t> step) const {
  vectorised([&, stored = format(), keys = groups_.distinct()] {
    for (std::size_t group = 0; group < records_.size(); ++group) {
      float* const record = records_[group];
      if (record == nullptr) continue;
      store_weights(stored, record, copies_[group],
                    step ? Rounding(stored.seed, keys[group], *step) : Rounding());
      copy_floats(record + stored.state_offset, copies_[group] + stored.dim, stored.state_floats());
    }
  });
}

void ThreadSlice::list_sources(const float** sources) {
  const std::span<const std::uint32_t> group_of = groups_.group_of();
  float* const* const records = plain_records(false).data();
  if (has_all_ && positions_.empty()) {
    std::ranges::transform(group_of, sources, [=](std::uint32_t group) { return records[group]; });
    return;
  }
  const float* const zeros = zero_row();
  for (std::size_t i = 0; i < group_of.size(); ++i) {
    const float* const record = records[group_of[i]];
    sources[positions_.empty() ? i : positions_[i]] = record == nullptr ? zeros : record;
  }
}

void ResolvedKeys::assign_whole(std::span<Partition> partitions,
                                std::span<const Feature> features) {
  if (std::exchange(dealt_to_, nullptr) != nullptr || slices_.size() != 1) slices_.assign(1, {});
  ThreadSlice& slice = slices_.front();
  const std::span<const Key> keys = keys_of(features);
  if (slice.partitions_.data() == partitions.data() && slice.groups_.holds(keys)) return;
  slice.group(partitions, keys);
}

void ResolvedKeys::deal(std::span<Partition> partitions, std::span<const Feature> features) {
  const std::span<const Key> keys = keys_of(features);
  if (dealt_to_ == partitions.data() && std::ranges::equal(keys, dealt_keys_)) return;
  dealt_to_ = nullptr;  // in case memory runs out below
  slices_.resize(partitions.size());
  dealt_keys_.assign(keys.begin(), keys.end());
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    slices_[i].partitions_ = partitions.subspan(i, 1);
    slices_[i].is_grouped_ = false;
  }
  deal_keys(Finder(partitions));
  dealt_to_ = partitions.data();
}

// Deals the keys to their partitions' slices by a stable counting sort.
void ResolvedKeys::deal_keys(const Finder& finder) {
  thread_local ThreadVector<std::uint8_t> owners;
  owners.resize(dealt_keys_.size());
  vectorised([keys = std::span(dealt_keys_), owner = owners.data(), table = finder.ref()] {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      owner[i] = static_cast<std::uint8_t>(hash_key(keys[i], table.salt) & table.mask);
    }
  });
  // Each slice has four tallies, so that one increment need not wait for the one before it.
  std::vector<std::array<std::uint32_t, 4>> sizes(slices_.size());
  for (std::size_t i = 0; i < owners.size(); ++i) ++sizes[owners[i]][i % 4];
  struct Cursor {
    Key* keys;
    std::uint32_t* positions;
    std::size_t next = 0;
  };
  std::vector<Cursor> cursors;
  cursors.reserve(slices_.size());
  for (ThreadSlice& slice : slices_) {
    const auto& tallies = sizes[cursors.size()];
    slice.dealt_keys_.resize(std::accumulate(tallies.begin(), tallies.end(), std::size_t{0}));
    slice.positions_.resize(slice.dealt_keys_.size());
    cursors.push_back({slice.dealt_keys_.data(), slice.positions_.data()});
  }
  for (std::uint32_t i = 0; i < dealt_keys_.size(); ++i) {
    Cursor& cursor = cursors[owners[i]];
    const std::size_t at = cursor.next++;
    cursor.keys[at] = dealt_keys_[i];
    cursor.positions[at] = i;
  }
}

}  // namespace hotrow::cpu
