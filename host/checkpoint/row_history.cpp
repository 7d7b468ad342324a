#include "host/checkpoint/row_history.h"

#include <algorithm>
#include <bit>

namespace hotrow::checkpoint {
namespace {

// The rows are copied into memory of their own, so that a few do not keep a whole chunk alive.
Records chosen_rows(const Records& all, const std::vector<std::size_t>& rows) {
  if (rows.size() == all.size()) return all;
  if (rows.empty()) return {};
  const auto room = [&](const Buffer& cell) {
    return cell.size() == 0 ? Buffer() : allocate_host(cell.size() * rows.size());
  };
  const Records one = all.slice(0, 1);
  Records chosen{room(one.keys), room(one.weights), room(one.state), room(one.usage)};
  for (std::size_t i = 0; i < rows.size(); ++i) chosen.copy_row(i, all, rows[i]);
  return chosen;
}

// Finds keys in a list of distinct ones.
class KeyPositions {
 public:
  static constexpr std::uint32_t kAbsent = ~0U;

  explicit KeyPositions(std::span<const Key> keys)
      : keys_(keys), slots_(std::bit_ceil(2 * keys.size() + 1), kAbsent) {
    for (std::uint32_t i = 0; i < keys.size(); ++i) slots_[slot_of(keys[i])] = i;
  }
  std::uint32_t find(Key key) const { return slots_[slot_of(key)]; }

 private:
  std::size_t slot_of(Key key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t at = hash_key(key, 0) & mask;
    while (slots_[at] != kAbsent && keys_[slots_[at]] != key) at = (at + 1) & mask;
    return at;
  }

  std::span<const Key> keys_;
  std::vector<std::uint32_t> slots_;
};

}  // namespace

std::vector<RowHistory::Entry> RowHistory::take_up_to(std::uint64_t last) {
  std::vector<Entry> taken;
  for (; !earlier_.empty(); earlier_.pop_front()) {
    std::vector<Entry>& entries = earlier_.front().entries;
    const auto within = std::ranges::partition(
        entries, [&](const Entry& entry) { return hash_key(entry.key, salt_) > last; });
    taken.insert(taken.end(), within.begin(), within.end());
    entries.erase(within.begin(), within.end());
    if (earlier_.front().last > last) break;
  }
  return taken;
}

RowHistory::Changes RowHistory::update(std::uint64_t last, const Records& now) {
  const std::span<const Key> keys = now.key_list();
  std::vector<Entry> entries(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const SavedUsage usage = now.usage.size() == 0 ? SavedUsage{} : now.usage.as<SavedUsage>()[i];
    entries[i] = {keys[i], now.hash_row(i, std::bit_cast<std::uint64_t>(usage))};
  }

  const KeyPositions positions(keys);
  std::vector<bool> is_same(keys.size());
  std::vector<Key> removed;
  for (const auto& [key, fingerprint] : take_up_to(last)) {
    const std::uint32_t position = positions.find(key);
    if (position == KeyPositions::kAbsent) {
      removed.push_back(key);
    } else {
      is_same[position] = entries[position].fingerprint == fingerprint;
    }
  }
  std::vector<std::size_t> written;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!is_same[i]) written.push_back(i);
  }

  later_.push_back({last, std::move(entries)});
  if (last == HashRange{}.last) std::swap(earlier_, later_);
  Changes changes{chosen_rows(now, written), {allocate_host(removed.size() * sizeof(Key))}};
  std::ranges::copy(removed, changes.removed.keys.as<Key>());
  return changes;
}

}  // namespace hotrow::checkpoint
