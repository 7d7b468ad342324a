#include <algorithm>
#include <set>
#include <span>

#include "host/base/require.h"
#include "host/data/text/read_head.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

bool is_number(const std::string& cell) {
  return decimal_in(cell, Decimal::kPoint) || decimal_in(cell, Decimal::kComma);
}

bool has_number(const HeadRow* row) { return std::ranges::any_of(row->cells, is_number); }

// "I13" reads as a name, and an ISBN does not.
bool reads_as_a_name(const std::string& cell) {
  const auto digits = std::ranges::count_if(cell, [](char c) { return c >= '0' && c <= '9'; });
  return !is_number(cell) && (2 * digits < std::ssize(cell) || digits <= 2);
}

std::size_t filled_cells(const HeadRow& row) {
  return row.cells.size() - static_cast<std::size_t>(std::ranges::count(row.cells, ""));
}

// Judges whether one row is the header, by comparing it with the rows below it.
class Candidate {
 public:
  Candidate(const FileHead& head, std::size_t index) : row_(head.rows[index]) {
    for (const HeadRow& row : std::span(head.rows).subspan(index + 1)) {
      if (row.cells.size() != head.width) continue;
      body_.push_back(&row);
      body_width_ = std::max(body_width_, row.filled_width());
    }
    // R leaves out the cell above its row names.
    if (row_.cells.size() + 1 == head.width && body_width_ == head.width && head.width > 2 &&
        has_row_names() && has_number(body_.front())) {
      row_.cells.insert(row_.cells.begin(), "");
    }
    const std::size_t filled = row_.filled_width();
    fits_ = filled <= head.width && (filled >= body_width_ || row_.cells.size() == head.width);
    row_.cells.resize(head.width);
  }

  const HeadRow& row() const { return row_; }
  // Whether the row is as wide as the table, and more than half full.
  bool is_whole() const { return fits_ && 2 * filled_cells(row_) > body_width_; }
  // Whether the table is all text, so that nothing tells names from values.
  bool is_unclear() const { return !has_number(&row_) && std::ranges::none_of(body_, has_number); }

  bool is_header(const std::vector<std::string>& known_names) const {
    if (numbers_the_columns()) return true;
    const bool is_text = !has_number(&row_);
    for (std::size_t column = 0; column < row_.cells.size(); ++column) {
      const std::string& cell = row_.cells[column];
      if (means_missing(cell) || !reads_as_a_name(cell)) continue;
      const bool is_known = std::ranges::count(known_names, name_or_empty(cell)) != 0;
      if (holds_numbers(column) ? is_known || is_text : is_known && is_text && !recurs(column))
        return true;
    }
    return false;
  }

  bool has_known_name(const std::vector<std::string>& known_names) const {
    return std::ranges::any_of(row_.cells, [&](const std::string& cell) {
      return std::ranges::count(known_names, name_or_empty(cell)) != 0;
    });
  }

  // Whether the cells are 0, 1, 2 and so on, which pandas writes for columns with no names.
  bool numbers_the_columns() const {
    const std::size_t first = row_.cells.front().empty() ? 1 : 0;
    for (std::size_t column = first; column < row_.cells.size(); ++column) {
      if (row_.cells[column] != std::to_string(column - first)) return false;
    }
    return row_.cells.size() >= 4;
  }

 private:
  static std::string name_or_empty(const std::string& cell) {
    try {
      return std::string(untyped_name(canonical_name(cell)));
    } catch (const BadLine&) {
      return "";
    }
  }

  bool has_row_names() const {
    std::set<std::string_view> seen;
    return std::ranges::all_of(
        body_, [&](const HeadRow* row) { return seen.insert(row->cells[0]).second; });
  }
  bool holds_numbers(std::size_t column) const {
    std::ptrdiff_t surplus = 0;
    for (const HeadRow* const row : body_) {
      if (!means_missing(row->cells[column])) surplus += is_number(row->cells[column]) ? 1 : -1;
    }
    return surplus > 0;
  }
  bool recurs(std::size_t column) const {
    return std::ranges::any_of(
        body_, [&](const HeadRow* row) { return row->cells[column] == row_.cells[column]; });
  }

  HeadRow row_;
  std::vector<const HeadRow*> body_;
  std::size_t body_width_ = 0;
  bool fits_ = false;
};

// With no header below it, a title must be nothing like a row.
bool is_plainly_a_title(const HeadRow& row, const FileHead& head) {
  if (row.cells.empty() || is_number(row.cells.front()) || row.cells.front().empty()) return false;
  if (row.cells.size() == head.width) {  // as a spreadsheet pads it
    return head.width > 4 && row.filled_width() <= 2 &&
           head.rows.back().cells.size() == head.width && is_number(head.rows.back().cells.front());
  }
  return row.cells.front().starts_with('#') || row.cells.size() == 1 ||
         2 * row.cells.size() < head.width;
}

// Returns the index of a header near the top that has a known name, or 0 if there is none. The
// search for a header starts there, since titles can be as wide as a table.
std::size_t known_header(const FileHead& head, const std::vector<std::string>& known_names) {
  constexpr std::size_t kNearTheTop = 5;
  for (std::size_t index = 0; index < std::min(head.rows.size(), kNearTheTop); ++index) {
    const Candidate candidate(head, index);
    if (candidate.is_whole() && candidate.has_known_name(known_names) &&
        candidate.is_header(known_names))
      return index;
  }
  return 0;
}

}  // namespace

void take_header(FileHead& head, const LineReader& lines, const TextOptions& options,
                 const std::vector<std::string>& known_names) {
  const auto take_titles = [&](std::size_t count) {
    const auto end = head.rows.begin() + static_cast<std::ptrdiff_t>(count);
    head.titles.assign(head.rows.begin(), end);
    head.rows.erase(head.rows.begin(), end);
    head.last_skipped = head.titles.back().last_line;
  };
  const std::size_t most = std::min(head.rows.size(), kMaxTitleRows);
  for (std::size_t index = known_header(head, known_names);
       index < most && options.has_header != false; ++index) {
    const Candidate candidate(head, index);
    if (!candidate.is_whole()) continue;
    if (!options.has_header && !candidate.is_header(known_names)) {
      // A title can be as wide as a narrow table.
      if (index + 2 < most && Candidate(head, index + 1).is_whole() &&
          Candidate(head, index + 1).is_header(known_names) && head.rows[index].filled_width() <= 2)
        continue;
      if (!candidate.is_unclear()) break;
      throw lines.error(candidate.row().line,
                        "this may be the header or a row; say which with --header yes or no");
    }
    head.header = candidate.row();
    try {
      if (!candidate.numbers_the_columns()) head.name_columns();
    } catch (const BadLine& fault) {
      throw lines.error(head.header.line, fault.what());
    }
    take_titles(index + 1);
    head.titles.pop_back();
    return;
  }
  require(options.has_header != true, "{}: no line at its start names the {} columns", lines.name(),
          head.width);
  std::size_t titles = 0;
  while (titles + 1 < most && is_plainly_a_title(head.rows[titles], head)) ++titles;
  if (titles == 0) return;
  take_titles(titles);
  head.last_skipped = head.rows.front().line - 1;  // with the blank rows below them
}

}  // namespace hotrow::data
