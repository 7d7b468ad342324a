// A RowHistory keeps a 64-bit fingerprint of each row of a table as last saved. Comparing them
// finds every change, even one by a replayed CUDA graph, at no cost to training.

#pragma once

#include <deque>
#include <vector>

#include "host/rows/bucket.h"
#include "host/rows/records.h"

namespace hotrow::checkpoint {

class RowHistory {
 public:
  struct Changes {
    Records written;
    Records removed;
  };

  // `salt` is that of the hash by which a save divides the table into ranges.
  explicit RowHistory(std::uint64_t salt) : salt_(salt) {}

  // Takes the rows now in the range of hashes that ends at `last`, and returns what has changed. A
  // save's ranges must come in order, each starting where the last ended, and cover all hashes.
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
  // These hold what remains of the previous save, and what there is so far of this one.
  std::deque<SavedRange> earlier_, later_;
};

}  // namespace hotrow::checkpoint
