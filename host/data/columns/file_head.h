// A FileHead is what the start of a file shows of how the file is written.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/data/schema.h"

namespace hotrow::data {

// How many rows a file is judged by.
inline constexpr std::size_t kHeadRows = 1000;

// What a file itself says that a column holds, as Parquet and RecBole's headers do.
enum class StatedType : std::uint8_t {
  kNone,
  kText,
  kId,
  // Floats of which all are known to be whole. As text, they could not be told from integers.
  kWholeReal,
  kReal,
  kNumber,
  kIdList,
  kNumberList,
};

struct HeadRow {
  std::uint64_t line = 0;
  std::vector<std::string> cells{};
  // This is later than `line` if a quoted cell has line breaks.
  std::uint64_t last_line = 0;

  // Counts the cells up to the last that is not empty.
  std::size_t filled_width() const;
};

struct FileHead {
  Format format = Format::kTable;
  // The separator is a space for formats other than tables, whose cells are their words. Parquet
  // has none.
  std::string separator{};
  // The number of cells in each row of a table.
  std::size_t width = 0;
  // There are no names without a header. Each is canonical, and either unique or empty.
  std::vector<std::string> names{};
  // There is one for each name.
  std::vector<StatedType> types{};
  // The header as it is written.
  HeadRow header{};
  std::vector<HeadRow> titles{};
  // The lines up to this one hold no data.
  std::uint64_t last_skipped = 0;
  // The first rows of data. For a table, only those that have its width are kept.
  std::vector<HeadRow> rows{};
  // Whether there is any line of data, good or bad.
  bool has_data = false;

  // Takes the names from `header`. Throws BadLine.
  void name_columns();
  std::vector<std::string_view> cells_of(std::size_t column) const;
  // Counts the columns up to the last that has a name or a value.
  std::size_t filled_width() const;
  // Whether the first column has numbers that never repeat, and whether they count up by one.
  bool first_column_is_distinct() const;
  bool first_column_counts() const;
};

// Throws InvalidArgument if the head has no row to judge by.
void require_rows(const FileHead& head, const std::string& file);

// Both count `column` from 0. The first is for messages, and the second names a nameless column.
std::string column_title(std::size_t column, const std::string& name);
std::string unnamed_column(std::size_t column);

}  // namespace hotrow::data
