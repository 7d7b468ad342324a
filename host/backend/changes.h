// A store can note which of a table's rows have changed since they were last saved, so that an
// incremental checkpoint need not compare them. Both back ends use these types for that.

#pragma once

#include <cstdint>
#include <vector>

#include "host/rows/bucket.h"
#include "host/rows/records.h"

namespace hotrow {

// Says how a row stands against the last save of its key. A new row was not in that save, so its
// removal needs no record.
enum class RowMark : std::uint8_t { kSaved, kChanged, kNew };

enum class RowChoice : std::uint8_t { kAll, kChanged, kUnchanged };

HOTROW_HD bool is_chosen(RowMark mark, RowChoice choice) {
  return choice == RowChoice::kAll || (mark == RowMark::kSaved) == (choice != RowChoice::kChanged);
}

// Holds what TableStore::take_changes found in a range of hashes.
struct RangeChanges {
  Records rows{};
  // How many of those rows are new. A key that was removed and came back counts as both.
  std::size_t added = 0;
  std::vector<Key> removed{};
};

// Keeps the keys of saved rows that have been removed, in bins by hash, so that taking those of one
// range does not pass over all the others.
class RemovedKeys {
 public:
  // `salt` is that of the table's index.
  explicit RemovedKeys(std::uint64_t salt) : salt_(salt) {}

  void add(Key key);
  // Moves the keys of the range to the end of `taken`.
  void take(HashRange range, std::vector<Key>& taken);

 private:
  std::uint64_t salt_;
  std::vector<std::vector<Key>> bins_;  // empty until a key is added
};

}  // namespace hotrow
