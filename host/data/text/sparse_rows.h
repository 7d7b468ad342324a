// These functions read the formats in which a line lists its features: libsvm, libffm and Vowpal
// Wabbit. The cells of such a row are its words.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/text/row_parser.h"

namespace hotrow::data {

// Returns the format of these first rows, which is a table unless it is one of those three.
Format find_format(const std::vector<HeadRow>& rows);

// Throws InvalidArgument.
Schema infer_sparse_schema(FileHead head, const ColumnFlags& flags);

std::unique_ptr<RowParser> make_sparse_parser(const Dataset& dataset);

// Returns the name of the field for a namespace of Vowpal Wabbit. Throws BadLine.
inline std::string field_of_namespace(std::string_view name) {
  return name.empty() ? "features" : canonical_name(name);
}

// A query id is a word of libsvm or libffm that says nothing of the row's features.
inline bool is_query_id(std::string_view word) { return word.starts_with("qid:"); }

}  // namespace hotrow::data
