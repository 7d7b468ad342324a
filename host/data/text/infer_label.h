// These functions find a table's label column, and which of its values are clicks. Their errors are
// InvalidArgument, and say which flag settles them.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/text/file_head.h"

namespace hotrow::data {

const std::vector<std::string>& usual_label_names();

// Finds the label by its name or, with no header, as the only two-valued column, at either end.
std::size_t find_label_column(const FileHead& head, std::size_t first, std::size_t end);

LabelRule infer_label_rule(const FileHead& head, std::size_t column, const ColumnFlags& flags);

}  // namespace hotrow::data
