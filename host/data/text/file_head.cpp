#include "host/data/text/file_head.h"

#include <algorithm>
#include <map>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/text/cell_splitter.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// Spare lines are read, so that titles and blank lines do not change which rows are judged.
constexpr std::size_t kHeadLines = 3 * kHeadRows;
constexpr std::size_t kMaxHeadCells = std::size_t{1} << 21;
constexpr std::size_t kLinesToFindSeparator = 200;

// A row that cannot be split has no cells. Blank ones are left out.
std::vector<HeadRow> split_rows(std::span<const std::string> lines, std::uint64_t first_line,
                                char separator, bool has_quotes) {
  CellSplitter splitter(separator, has_quotes);
  std::vector<HeadRow> rows;
  std::size_t start = 0;
  std::size_t cells = 0;
  for (std::size_t i = 0;
       i < lines.size() && rows.size() < kHeadRows + kMaxTitleRows && cells < kMaxHeadCells; ++i) {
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

char find_separator(std::span<const std::string> lines, const TextOptions& options,
                    const std::string& file) {
  const auto score = [&](char separator) {
    // Broken quotes are for the reader to report.
    return std::max(evenness(split_rows(lines, 0, separator, options.has_quotes.value_or(true))),
                    evenness(split_rows(lines, 0, separator, false)));
  };
  std::multimap<std::size_t, char, std::greater<>> ranked;
  for (const char separator : {'\t', ',', ';', '|'}) ranked.emplace(score(separator), separator);
  const auto [best_score, best] = *ranked.begin();
  // Spaces often pad the others, and bars often join the ids in one cell.
  if ((best_score == 0 || best == '|') && score(' ') > best_score) return ' ';
  const auto [next_score, next] = *std::next(ranked.begin());
  require(best_score == 0 || best == '\t' || next == '|' || next_score < best_score,
          "{}: both '{}' and '{}' cut its lines evenly; choose one with --separator", file, best,
          next);
  return best;
}

// Returns how many colons a row's features have, or 0 unless it is a row of libsvm or libffm.
std::size_t colons_in_features(const HeadRow& row) {
  std::size_t colons = 0;
  for (const std::string& word : row.cells) {
    if (word.starts_with('#')) break;
    const auto own = static_cast<std::size_t>(std::ranges::count(word, ':'));
    if (is_query_id(word) || (own == 0 && &word == row.cells.data())) continue;
    const bool has_value = own != 0 && decimal_in(word.substr(word.rfind(':') + 1));
    if (!has_value || word.find_first_of(",;") != std::string::npos) return 0;
    colons = own;
  }
  return colons;
}

Format format_of(const std::vector<HeadRow>& words) {
  std::map<std::size_t, std::size_t> rows_by_colons;
  for (const HeadRow& row : words) {
    const bool is_only_a_label = row.cells.size() == 1 && decimal_in(row.cells.front());
    if (!row.cells.empty() && !row.cells.front().starts_with('#') && !is_only_a_label)
      ++rows_by_colons[colons_in_features(row)];
  }
  if (rows_by_colons[1] + rows_by_colons[2] <= rows_by_colons[0]) return Format::kTable;
  return rows_by_colons[2] > rows_by_colons[1] ? Format::kLibffm : Format::kLibsvm;
}

}  // namespace

std::size_t HeadRow::filled_width() const {
  std::size_t width = cells.size();
  while (width != 0 && cells[width - 1].empty()) --width;
  return width;
}

std::size_t FileHead::filled_width() const {
  std::size_t most = HeadRow{0, names}.filled_width();
  for (const HeadRow& row : rows) most = std::max(most, row.filled_width());
  return most;
}

bool FileHead::first_column_is_distinct() const {
  std::set<std::string_view> seen;
  return std::ranges::all_of(rows, [&](const HeadRow& row) {
    return decimal_in(row.cells.front()) && seen.insert(row.cells.front()).second;
  });
}

bool FileHead::first_column_counts() const {
  const auto does_not_count = [](const HeadRow& row, const HeadRow& next) {
    const std::optional<double> number = decimal_in(row.cells.front());
    return !number || decimal_in(next.cells.front()) != *number + 1;
  };
  return rows.size() >= 3 && std::ranges::adjacent_find(rows, does_not_count) == rows.end();
}

void require_rows(const FileHead& head, const std::string& file) {
  require(head.has_data, "{} holds no samples", file);
  require(!head.rows.empty(),
          "{}: no line at its start can be read as a row; check --separator, --skip-lines and "
          "--quotes no",
          file);
}

std::string column_title(std::size_t column, const std::string& name) {
  return fmt::format("column {}{}", column + 1, name.empty() ? "" : " (" + printable(name) + ")");
}

std::string unnamed_column(std::size_t column) { return fmt::format("Column{}", column + 1); }

FileHead read_head(LineReader& lines, const TextOptions& options,
                   const std::vector<std::string>& known_names, Format expected) {
  while (lines.number() < options.skip_lines && lines.next()) {
  }
  const std::uint64_t first_line = lines.number() + 1;
  const std::span<const std::string> all = lines.look_ahead(kHeadLines);
  const auto text = std::ranges::find_if(all, [](const auto& l) { return !trimmed(l).empty(); });
  const auto top = std::span(text, std::min<std::size_t>(all.end() - text, kLinesToFindSeparator));

  FileHead head{.format = expected, .last_skipped = lines.number()};
  if (expected == Format::kTable && !options.separator)
    head.format = format_of(split_rows(top, 0, ' ', false));
  const bool is_table = head.format == Format::kTable;
  if (is_table)
    head.separator =
        options.separator ? *options.separator : find_separator(top, options, lines.name());
  head.rows =
      split_rows(all, first_line, head.separator, is_table && options.has_quotes.value_or(true));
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
  while (lines.number() < head.last_skipped) lines.next();
  return head;
}

}  // namespace hotrow::data
