#include "host/data/text/read_head.h"

#include <algorithm>
#include <map>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/text/cell_splitter.h"
#include "host/data/text/sparse_rows.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kJudgedRows = kHeadRows + kMaxTitleRows;
constexpr std::size_t kMaxHeadCells = std::size_t{1} << 21;
constexpr std::size_t kLinesToFindSeparator = 200;

// A row that cannot be split has no cells. Blank ones are left out.
std::vector<HeadRow> split_rows(std::span<const std::string> lines, std::uint64_t first_line,
                                const std::string& separator, bool has_quotes) {
  CellSplitter splitter(separator, has_quotes);
  std::vector<HeadRow> rows;
  std::size_t start = 0;
  std::size_t cells = 0;
  for (std::size_t i = 0; i < lines.size() && rows.size() < kJudgedRows && cells < kMaxHeadCells;
       ++i) {
    HeadRow row{first_line + start, {}, first_line + i};
    try {
      if (!splitter.add_line(lines[i])) continue;
      row.cells.assign(splitter.cells().begin(), splitter.cells().end());
      cells += row.cells.size();
      if (row.filled_width() != 0) rows.push_back(std::move(row));
    } catch (const BadLine&) {
      rows.push_back(std::move(row));
    }
    start = i + 1;
  }
  if (start < lines.size() && rows.empty()) rows.push_back({first_line + start});
  return rows;
}

// Returns the commonest width above 1, the largest in a tie, or 1 if there is none.
std::size_t usual_width(const std::vector<HeadRow>& rows) {
  std::map<std::size_t, std::size_t, std::greater<>> counts;
  for (const HeadRow& row : rows) {
    if (row.cells.size() > 1) ++counts[row.cells.size()];
  }
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return counts.empty() ? 1 : std::ranges::max_element(counts, fewer)->first;
}

// Scores a separator by how many neighbouring rows have the usual width. 0 means no table.
std::size_t evenness(const std::vector<HeadRow>& rows) {
  const std::size_t width = usual_width(rows);
  const auto fits = [&](const HeadRow& row) { return width > 1 && row.cells.size() == width; };
  if (rows.empty() ||
      (!fits(rows.back()) && 2 * std::ranges::count_if(rows, fits) < std::ssize(rows)))
    return 0;
  std::size_t score = 1;
  for (std::size_t i = 1; i < rows.size(); ++i) score += fits(rows[i - 1]) && fits(rows[i]) ? 1 : 0;
  return score;
}

std::string find_separator(std::span<const std::string> lines, const TextOptions& options,
                           const std::string& file) {
  const auto score = [&](const std::string& separator) {
    // Broken quotes are for the reader to report.
    return std::max(evenness(split_rows(lines, 0, separator, options.has_quotes.value_or(true))),
                    evenness(split_rows(lines, 0, separator, false)));
  };
  std::multimap<std::size_t, std::string, std::greater<>> ranked;
  // Hive writes Ctrl-A, and MovieLens two colons.
  for (const char* separator : {"\x01", "\t", ",", ";", "::", "|"})
    ranked.emplace(score(separator), separator);
  const auto [best_score, best] = *ranked.begin();
  // Spaces often pad the others, and bars often join the ids in one cell.
  if ((best_score == 0 || best == "|") && score(" ") > best_score) return " ";
  if (best_score == 0) return "\t";
  // Cells seldom hold control characters, and often hold the last two.
  const auto [next_score, next] = *std::next(ranked.begin());
  require(best < " " || next == "::" || next == "|" || next_score < best_score,
          "{}: both '{}' and '{}' cut its lines evenly; choose one with --separator", file, best,
          next);
  return best;
}

}  // namespace

FileHead read_head(LineReader& lines, const TextOptions& options,
                   const std::vector<std::string>& known_names, Format expected,
                   Impatience* impatience) {
  while (lines.number() < options.skip_lines && lines.next()) {
  }
  const auto look_ahead = [&](std::size_t count) {
    return impatience == nullptr
               ? lines.look_ahead(count)
               : lines.look_ahead(count, impatience->patience, impatience->least_lines);
  };
  std::vector<std::string> all = look_ahead(kJudgedRows);
  if (impatience != nullptr) impatience->least_lines = all.size() + 1;
  const auto text = std::ranges::find_if(all, [](const auto& l) { return !trimmed(l).empty(); });
  const auto top = std::span(text, std::min<std::size_t>(all.end() - text, kLinesToFindSeparator));

  FileHead head{.format = expected, .separator = " ", .last_skipped = lines.number()};
  if (expected == Format::kTable && options.separator.empty())
    head.format = find_format(split_rows(top, 0, " ", false));
  const bool is_table = head.format == Format::kTable;
  if (is_table) {
    head.separator =
        options.separator.empty() ? find_separator(top, options, lines.name()) : options.separator;
  }
  const bool has_quotes = is_table && options.has_quotes.value_or(true);
  head.rows = split_rows(all, lines.number() + 1, head.separator, has_quotes);
  // Blank lines must not change which rows are judged.
  if (all.size() == kJudgedRows && head.rows.size() < kJudgedRows)
    head.rows =
        split_rows(look_ahead(3 * kHeadRows), lines.number() + 1, head.separator, has_quotes);
  if (is_table && !head.rows.empty()) {
    head.width = usual_width(head.rows);
    require(head.width <= kMaxColumns, "{} has {} columns, and the limit is {}", lines.name(),
            head.width, kMaxColumns);
    take_header(head, lines, options, known_names);
  }
  head.has_data = !head.rows.empty();
  if (is_table)
    std::erase_if(head.rows, [&](const auto& row) { return row.cells.size() != head.width; });
  head.rows.resize(std::min(head.rows.size(), kHeadRows));
  return head;
}

}  // namespace hotrow::data
