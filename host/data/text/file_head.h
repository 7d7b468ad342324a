// A FileHead is what the start of a file shows of how the file is written.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/data/schema.h"
#include "host/data/text/line_reader.h"
#include "host/data/text_options.h"

namespace hotrow::data {

// How many rows a file is judged by.
inline constexpr std::size_t kHeadRows = 1000;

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
  // The separator is a space for libsvm and libffm, whose cells are their words.
  char separator = ' ';
  // The number of cells in each row of a table.
  std::size_t width = 0;
  // There are no names without a header. Each is canonical, and either unique or empty.
  std::vector<std::string> names{};
  // The header as it is written.
  HeadRow header{};
  std::vector<HeadRow> titles{};
  // The lines up to this one hold no data.
  std::uint64_t last_skipped = 0;
  // The first rows of data. For a table, only those that have its width are kept.
  std::vector<HeadRow> rows{};
  // Whether there is any line of data, good or bad.
  bool has_data = false;

  // Counts the columns up to the last that has a name or a value.
  std::size_t filled_width() const;
  // Whether the first column has numbers that never repeat, and whether they count up by one.
  bool first_column_is_distinct() const;
  bool first_column_counts() const;
};

// Leaves `lines` at the first line of data. `known_names` help to tell a header from data. If
// `expected` is libsvm or libffm, the file is taken to be that. Where the content leaves something
// open it throws InvalidArgument, naming the flag that settles it.
FileHead read_head(LineReader& lines, const TextOptions& options,
                   const std::vector<std::string>& known_names, Format expected = Format::kTable);

// Throws InvalidArgument if the head has no row to judge by.
void require_rows(const FileHead& head, const std::string& file);

// Both count `column` from 0. The first is for messages, and the second names a nameless column.
std::string column_title(std::size_t column, const std::string& name);
std::string unnamed_column(std::size_t column);

// A query id is a word of libsvm or libffm that says nothing of the row's features.
inline bool is_query_id(std::string_view word) { return word.starts_with("qid:"); }

// The most rows of titles that a table may have, counting its header if there is one.
inline constexpr std::size_t kMaxTitleRows = 50;

// Moves a table's titles and header out of `head.rows`, which must not be empty. The arguments and
// errors are read_head's.
void take_header(FileHead& head, const LineReader& lines, const TextOptions& options,
                 const std::vector<std::string>& known_names);

}  // namespace hotrow::data
