// A TotalsFinder tells a spreadsheet's row of totals from a sample.

#pragma once

#include <optional>
#include <vector>

#include "host/data/text/row_parser.h"

namespace hotrow::data {

// A word such as "Total" is not enough, since it may be an id. The row must also lack the ids that
// the file's first rows all have, or its label must be as large as all of theirs together.
class TotalsFinder {
 public:
  struct Layout {
    // The word may stand in any of this many cells, from the first.
    std::size_t leading = 1;
    std::vector<std::size_t> ids{};
    // The label's cell is given only if the label is an amount.
    std::optional<std::size_t> label{};
    Decimal mark = Decimal::kUnstated;
  };

  TotalsFinder() = default;
  TotalsFinder(const FileHead& head, Layout layout);

  // Returns the cell with the word, if this is a row of totals. The row must have the head's width.
  std::optional<std::size_t> find(Cells cells) const;

 private:
  // This keeps only the ids that all first rows have, and the label only if its sum is telling.
  Layout layout_;
  double label_sum_ = 0;
};

}  // namespace hotrow::data
