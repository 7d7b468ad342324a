#pragma once

#include "host/data/column_flags.h"
#include "host/data/text/file_head.h"

// Errors are InvalidArgument, and say which flag settles them.
namespace hotrow::data {

// Names that make a column the label.
const std::vector<std::string>& usual_label_names();

// By its name, or in a file with no header by being the only column of two values, at either end.
std::size_t find_label_column(const FileHead& head, std::size_t first, std::size_t end);

LabelRule infer_label_rule(const FileHead& head, std::size_t column, const ColumnFlags& flags);

}  // namespace hotrow::data
