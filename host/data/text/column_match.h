// A ColumnMatch gives, for each of a schema's columns, its position in one file.

#pragma once

#include <optional>
#include <vector>

#include "host/data/text/row_parser.h"

namespace hotrow::data {

// An ignored column or an optional label that the file lacks has no position.
using ColumnMatch = std::vector<std::optional<std::size_t>>;
// Throws InvalidArgument if the file does not fit the schema.
ColumnMatch match_columns(const Schema& schema, const FileHead& head, Labels labels);

// Returns notes for the user on what the match passes over or assumes.
std::vector<std::string> describe_match(const Schema& schema, const FileHead& head,
                                        const ColumnMatch& match);

}  // namespace hotrow::data
