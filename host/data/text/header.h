// A table may start with titles and a header, which must be told from its rows of data.

#pragma once

#include "host/data/text/file_head.h"

namespace hotrow::data {

// The most rows of titles that a table may have, counting its header if there is one.
inline constexpr std::size_t kMaxTitleRows = 50;

// Moves a table's titles and header out of `head.rows`, which must not be empty. The arguments and
// errors are read_head's.
void take_header(FileHead& head, const LineReader& lines, const TextOptions& options,
                 const std::vector<std::string>& known_names);

}  // namespace hotrow::data
