// These functions find how a text file is written from its first lines.

#pragma once

#include <string>
#include <vector>

#include "host/data/columns/file_head.h"
#include "host/data/text/line_reader.h"
#include "host/data/text_options.h"

namespace hotrow::data {

// For a pipe whose rows are to be answered as they come, this says to judge by the lines that have
// arrived when it pauses, once there are `least_lines`. It is updated to ask for one more.
struct Impatience {
  Duration patience{100};
  std::size_t least_lines = 1;
};

// Consumes only the lines of --skip-lines, so it can be called again. `known_names` help to tell a
// header from data. Unless `expected` is a table, the file is taken to have that format. Where the
// content leaves something open it throws InvalidArgument, naming the flag that settles it.
FileHead read_head(LineReader& lines, const TextOptions& options,
                   const std::vector<std::string>& known_names, Format expected = Format::kTable,
                   Impatience* impatience = nullptr);

// The most rows of titles that a table may have, counting its header if there is one.
inline constexpr std::size_t kMaxTitleRows = 50;

// Moves a table's titles and header out of `head.rows`, which must not be empty. The arguments and
// errors are read_head's.
void take_header(FileHead& head, const LineReader& lines, const TextOptions& options,
                 const std::vector<std::string>& known_names);

}  // namespace hotrow::data
