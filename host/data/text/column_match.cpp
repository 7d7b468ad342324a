#include "host/data/text/column_match.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

ColumnMatch match_by_name(const Schema& schema, const FileHead& head) {
  std::vector<std::string> names = head.names;
  for (std::size_t column = 0; column < names.size(); ++column) {
    if (names[column].empty()) names[column] = unnamed_column(column);
  }
  ColumnMatch match;
  for (const Column& column : schema.columns) {
    const auto found = std::ranges::find(names, column.name);
    match.emplace_back(found == names.end() ? std::nullopt : std::optional(found - names.begin()));
  }
  return match;
}

// Returns nothing if the file's width, or its first column, rules that reading out.
std::optional<ColumnMatch> match_in_order(const Schema& schema, const FileHead& head,
                                          bool has_index, bool has_label) {
  ColumnMatch match;
  std::size_t next = has_index ? 1 : 0;
  for (const Column& column : schema.columns)
    match.push_back(has_label || column.role != Role::kLabel ? std::optional(next++)
                                                             : std::nullopt);
  const bool fits = next <= head.width && next >= head.filled_width() &&
                    (!has_index || head.first_column_is_distinct());
  return fits ? std::optional(match) : std::nullopt;
}

bool has_good_labels(const Schema& schema, const FileHead& head, const ColumnMatch& match) {
  const auto place = std::ranges::find(schema.columns, Role::kLabel, &Column::role);
  const std::optional<std::size_t> column =
      match[static_cast<std::size_t>(place - schema.columns.begin())];
  std::size_t bad = 0;
  for (std::size_t row = 0; column && row < head.rows.size(); ++row) {
    try {
      parse_label(schema.label, head.rows[row].cells[*column], Labels::kOptional);
    } catch (const BadLine&) {
      ++bad;
    }
  }
  return bad <= head.rows.size() / 10;
}

// Returns the simplest reading in which the labels make sense, or else the simplest of all.
ColumnMatch match_by_position(const Schema& schema, const FileHead& head, Labels labels) {
  std::vector<ColumnMatch> readings;
  for (const bool has_index : {false, true}) {
    for (const bool has_label : {true, false}) {
      if (!has_label && labels == Labels::kRequired) continue;
      if (auto match = match_in_order(schema, head, has_index, has_label))
        readings.push_back(*match);
    }
  }
  require(!readings.empty(),
          "it has {} column(s), split by {}, and no header that names those of the training data, "
          "which has {}",
          head.width, shown({&head.separator, 1}), schema.columns.size());
  std::vector<ColumnMatch> good = readings;
  std::erase_if(good,
                [&](const ColumnMatch& match) { return !has_good_labels(schema, head, match); });
  if (good.empty()) return readings.front();
  const auto indexed = std::ranges::find_if(
      good, [](const ColumnMatch& match) { return std::ranges::count(match, 0U) == 0; });
  if (indexed == good.begin() || indexed == good.end() || !head.first_column_counts())
    return good.front();
  require(decimal_in(head.rows.front().cells.front()) == 0,
          "its first column counts up, so it may be an index; give the file a header, in which the "
          "first column of the training data is {}",
          shown(schema.columns.front().name));
  return *indexed;
}

}  // namespace

ColumnMatch match_columns(const Schema& schema, const FileHead& head, Labels labels) {
  if (head.names.empty()) return match_by_position(schema, head, labels);
  ColumnMatch match = match_by_name(schema, head);
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < match.size(); ++i) {
    const auto& [name, role] = schema.columns[i];
    const bool is_needed =
        role == Role::kLabel ? labels == Labels::kRequired : role != Role::kIgnored;
    if (is_needed && !match[i]) missing.push_back(name);
  }
  if (missing.empty()) return match;
  require(!schema.has_names, "its header, on line {}, lacks {}", head.header.line,
          printable(fmt::to_string(fmt::join(missing, ", "))));
  return match_by_position(schema, head, labels);
}

std::vector<std::string> describe_match(const Schema& schema, const FileHead& head,
                                        const ColumnMatch& match) {
  std::vector<std::string> notes;
  const bool is_by_name = !head.names.empty() && match == match_by_name(schema, head);
  if (!is_by_name && head.header.line != 0) {
    notes.push_back(
        fmt::format("passing over the header on line {}, and taking the columns in the order of "
                    "the training data",
                    head.header.line));
  }
  if (!is_by_name && !std::ranges::all_of(match, [](const auto& cell) { return cell.has_value(); }))
    notes.emplace_back("by its number of columns it has no label");
  for (std::size_t column = 0; column < head.filled_width(); ++column) {
    if (std::ranges::count(match, column) != 0) continue;
    const std::string name = head.names.empty() ? "" : head.names[column];
    notes.push_back("not using " + column_title(column, name) +
                    (column == 0 && !is_by_name ? ", an index" : ""));
  }
  return notes;
}

}  // namespace hotrow::data
