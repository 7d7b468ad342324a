#include "host/data/columns/column_match.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

// For each of a schema's columns, this has its position in the file, if the file has it.
using Positions = std::vector<std::optional<std::size_t>>;

Positions match_by_name(const Schema& schema, const FileHead& head) {
  std::vector<std::string> names = head.names;
  for (std::size_t column = 0; column < names.size(); ++column) {
    if (names[column].empty()) names[column] = unnamed_column(column);
  }
  Positions match;
  for (const Column& column : schema.columns) {
    const auto found = std::ranges::find(names, untyped_name(column.name));
    match.emplace_back(found == names.end() ? std::nullopt : std::optional(found - names.begin()));
  }
  return match;
}

// Returns nothing if the file's width, or its first column, rules that reading out.
std::optional<Positions> match_in_order(const Schema& schema, const FileHead& head, bool has_index,
                                        bool has_label) {
  Positions match;
  std::size_t next = has_index ? 1 : 0;
  for (const Column& column : schema.columns)
    match.push_back(has_label || !column.is_target() ? std::optional(next++) : std::nullopt);
  const bool fits = next <= head.width && next >= head.filled_width() &&
                    (!has_index || head.first_column_is_distinct());
  return fits ? std::optional(match) : std::nullopt;
}

bool has_good_labels(const Schema& schema, const FileHead& head, const Positions& match) {
  const auto place = std::ranges::find(schema.columns, schema.targets().front());
  const std::optional<std::size_t> column =
      match[static_cast<std::size_t>(place - schema.columns.begin())];
  std::size_t bad = 0;
  for (std::size_t row = 0; column && row < head.rows.size(); ++row) {
    try {
      parse_label(schema.labels.front(), head.rows[row].cells[*column], Labels::kOptional,
                  schema.decimal);
    } catch (const BadLine&) {
      ++bad;
    }
  }
  return bad <= head.rows.size() / 10;
}

// Returns the simplest reading in which the labels make sense, or else the simplest of all.
Positions match_by_position(const Schema& schema, const FileHead& head, Labels labels) {
  std::vector<Positions> readings;
  for (const bool has_index : {false, true}) {
    for (const bool has_label : {true, false}) {
      if (!has_label && labels == Labels::kRequired) continue;
      if (auto match = match_in_order(schema, head, has_index, has_label))
        readings.push_back(*match);
    }
  }
  require(!readings.empty(),
          "it has {} column(s){}, and no header that names those of the training data, "
          "which has {}",
          head.width, head.separator.empty() ? "" : ", split by " + shown(head.separator),
          schema.columns.size());
  std::vector<Positions> good = readings;
  std::erase_if(good,
                [&](const Positions& match) { return !has_good_labels(schema, head, match); });
  if (good.empty()) return readings.front();
  const auto indexed = std::ranges::find_if(
      good, [](const Positions& match) { return std::ranges::count(match, 0U) == 0; });
  if (indexed == good.begin() || indexed == good.end() || !head.first_column_counts())
    return good.front();
  require(decimal_in(head.rows.front().cells.front()) == 0,
          "its first column counts up, so it may be an index; give the file a header, in which the "
          "first column of the training data is {}",
          shown(schema.columns.front().name));
  return *indexed;
}

// Whether the names only count the columns, as Spark's _1, _2 and _c0, _c1 do.
bool names_are_positions(const FileHead& head) {
  const std::string& first = head.names.front();
  if (!first.ends_with('0') && !first.ends_with('1')) return false;
  std::size_t number = first.ends_with('1') ? 1 : 0;
  return std::ranges::all_of(head.names, [&](const std::string& name) {
    return name == fmt::format("{}{}", first.substr(0, first.size() - 1), number++);
  });
}

Positions positions_in(const Schema& schema, const FileHead& head, Labels labels) {
  if (head.names.empty()) return match_by_position(schema, head, labels);
  Positions match = match_by_name(schema, head);
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < match.size(); ++i) {
    const Column& column = schema.columns[i];
    const bool is_needed =
        column.is_target() ? labels == Labels::kRequired : column.role != Role::kIgnored;
    if (is_needed && !match[i]) missing.push_back(schema.columns[i].name);
  }
  if (missing.empty()) return match;
  const bool shares_no_name =
      std::ranges::none_of(match, [](const auto& cell) { return cell.has_value(); });
  // Criteo's columns get their names even if the training data had no header.
  const bool may_go_by_position =
      !schema.has_names ||
      (shares_no_name && (names_are_positions(head) || schema.columns == criteo_schema().columns));
  require(may_go_by_position, "{} lacks {}",
          head.header.line == 0 ? "it" : fmt::format("its header, on line {},", head.header.line),
          printable(fmt::to_string(fmt::join(missing, ", "))));
  return match_by_position(schema, head, labels);
}

std::vector<std::string> notes_on(const Schema& schema, const FileHead& head,
                                  const Positions& match) {
  std::vector<std::string> notes;
  const bool is_by_name = !head.names.empty() && match == match_by_name(schema, head);
  if (!is_by_name && !head.header.cells.empty()) {
    notes.emplace_back(
        "passing over its header, and taking the columns in the order of the training data");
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

// Returns the column's position among the targets, numbers, keys or bags of a sample.
std::size_t place_of(const Column& column, const std::vector<Column>& of_its_kind) {
  std::size_t place = 0;
  for (const Column& other : of_its_kind) {
    if (other.name == column.name) break;
    if (other.is_bag() == column.is_bag()) place += other.width;
  }
  return place;
}

}  // namespace

ColumnMatch match_columns(const Schema& schema, const FileHead& head, Labels labels) {
  const Positions positions = positions_in(schema, head, labels);
  const std::vector<Column> targets = schema.targets();
  const std::vector<Column> numbers = schema.numbers();
  const std::vector<Column> fields = schema.fields();
  ColumnMatch match{{}, 0, notes_on(schema, head, positions)};
  for (std::size_t i = 0; i < positions.size(); ++i) {
    Column column = schema.columns[i];
    const std::optional<std::size_t> cell = positions[i];
    if (!cell) continue;
    match.end = std::max(match.end, *cell + 1);
    if (column.role == Role::kIgnored) continue;
    // Once a model has been trained, no flag could change a role, and only a list's mark matters.
    if (labels == Labels::kOptional) {
      std::erase_if(column.watched,
                    [&](char c) { return !column.is_bag() || c == ':' || c == '.'; });
    }
    const std::vector<Column>& features = column.is_number() ? numbers : fields;
    match.used.push_back({column, *cell, place_of(column, column.is_target() ? targets : features),
                          column_title(*cell, schema.has_names ? column.name : "")});
  }
  return match;
}

}  // namespace hotrow::data
