#include "host/data/text/totals.h"

#include <algorithm>
#include <array>

#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// With fewer positive labels than this, a single label may well be as large as their sum.
constexpr std::size_t kLeastSummedLabels = 10;

// Only the last word counts, as in "Grand Total:" or "March subtotal".
bool names_a_total(std::string_view cell) {
  constexpr std::array<std::string_view, 6> kWords{"total", "totals",  "subtotal",
                                                   "sum",   "average", "mean"};
  if (cell.ends_with(':')) cell.remove_suffix(1);
  cell.remove_prefix(cell.rfind(' ') + 1);
  return std::ranges::any_of(kWords, [&](auto word) { return equal_but_for_case(cell, word); });
}

std::optional<std::size_t> cell_with_word(const auto& cells, std::size_t leading) {
  for (std::size_t cell = 0; cell < std::min(leading, cells.size()); ++cell) {
    if (names_a_total(cells[cell])) return cell;
  }
  return std::nullopt;
}

}  // namespace

TotalsFinder::TotalsFinder(const FileHead& head, Layout layout) : layout_(std::move(layout)) {
  std::size_t samples = 0;
  std::size_t summed = 0;
  for (const HeadRow& row : head.rows) {
    if (cell_with_word(row.cells, layout_.leading)) continue;
    ++samples;
    std::erase_if(layout_.ids, [&](std::size_t cell) { return row.cells[cell].empty(); });
    if (!layout_.label) continue;
    const double label = decimal_in(row.cells[*layout_.label], layout_.mark).value_or(0);
    label_sum_ += label;
    if (label > 0) ++summed;
  }
  if (samples == 0) layout_.ids.clear();
  if (summed < kLeastSummedLabels || label_sum_ <= 0) layout_.label.reset();
}

std::optional<std::size_t> TotalsFinder::find(Cells cells) const {
  const std::optional<std::size_t> word = cell_with_word(cells, layout_.leading);
  if (!word) return std::nullopt;
  const auto is_empty = [&](std::size_t cell) { return cells[cell].empty(); };
  const auto has_no_id = [&](std::size_t cell) { return cell == word || is_empty(cell); };
  const bool lacks_ids =
      std::ranges::any_of(layout_.ids, is_empty) && std::ranges::all_of(layout_.ids, has_no_id);
  // The sheet may have rounded the sum.
  const bool has_sum =
      layout_.label && decimal_in(cells[*layout_.label], layout_.mark) >= 0.99 * label_sum_;
  return lacks_ids || has_sum ? word : std::nullopt;
}

}  // namespace hotrow::data
