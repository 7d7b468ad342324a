#pragma once

#include <optional>
#include <vector>

#include "host/data/text/row_parser.h"

namespace hotrow::data {

// For each of the schema's columns, which of the file's it is: nothing for an ignored one or an
// optional label that the file lacks. Errors are make_table_parser's.
using ColumnMatch = std::vector<std::optional<std::size_t>>;
ColumnMatch match_columns(const Schema& schema, const FileHead& head, Labels labels);

// What it passes over or assumes.
std::vector<std::string> describe_match(const Schema& schema, const FileHead& head,
                                        const ColumnMatch& match);

}  // namespace hotrow::data
