#pragma once

#include <deque>
#include <vector>

#include "host/rows/bucket.h"
#include "host/rows/records.h"

namespace hotrow::checkpoint {

// A 64-bit fingerprint of each row of a table as it was last saved. Comparing them finds what has
// changed at no cost to training, and whatever changed it: a replayed CUDA graph, say.
class RowHistory {
 public:
  struct Changes {
    Records written;
    Records removed;
  };

  // Of the index that the ranges are of.
  explicit RowHistory(std::uint64_t salt) : salt_(salt) {}

  // Takes the rows that are in a range of hashes now. A save's ranges must come in order, each
  // starting where the last ended, and cover all hashes. Only `last` says where one ends.
  Changes update(std::uint64_t last, const Records& now);

 private:
  struct Entry {
    Key key;
    std::uint64_t fingerprint;
  };
  struct SavedRange {
    std::uint64_t last;
    std::vector<Entry> entries;
  };

  std::vector<Entry> take_up_to(std::uint64_t last);

  std::uint64_t salt_;
  // What remains of the save before, and what there is so far of this one.
  std::deque<SavedRange> earlier_, later_;
};

}  // namespace hotrow::checkpoint
