#include "host/data/columns/file_head.h"

#include <algorithm>
#include <set>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"

namespace hotrow::data {
namespace {

StatedType type_in(std::string_view name) {
  const std::string_view type = name.substr(untyped_name(name).size());
  if (type == ":token") return StatedType::kId;
  if (type == ":token_seq") return StatedType::kIdList;
  if (type == ":float") return StatedType::kNumber;
  return type == ":float_seq" ? StatedType::kNumberList : StatedType::kNone;
}

}  // namespace

void FileHead::name_columns() {
  std::set<std::string> taken;
  for (const std::string& cell : header.cells) {
    std::string base;
    try {
      base = canonical_name(cell);
    } catch (const BadLine& fault) {
      throw BadLine(fmt::format("column {} {}", names.size() + 1, fault.what()));
    }
    types.push_back(type_in(base));
    base.resize(untyped_name(base).size());
    if (base.starts_with("unnamed:_")) base.clear();  // what pandas makes of an empty name
    std::string name = base;
    for (int copy = 1; !name.empty() && !taken.insert(name).second; ++copy)
      name = fmt::format("{}.{}", base, copy);
    names.push_back(name);
  }
}

std::vector<std::string_view> FileHead::cells_of(std::size_t column) const {
  std::vector<std::string_view> cells;
  cells.reserve(rows.size());
  for (const HeadRow& row : rows) cells.emplace_back(row.cells[column]);
  return cells;
}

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

}  // namespace hotrow::data
