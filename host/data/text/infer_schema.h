// A job's schema comes from its flags, and otherwise from the first input that has data.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/inputs.h"
#include "host/data/text/file_head.h"

namespace hotrow::data {

// Where a guess could be wrong, this throws InvalidArgument and names the flag that settles it.
Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags);

// These functions find a table's label column, and which of its values are clicks. Their errors are
// InvalidArgument, and say which flag settles them.
const std::vector<std::string>& usual_label_names();

// Finds the label by its name or, with no header, as the only two-valued column, at either end.
std::size_t find_label_column(const FileHead& head, std::size_t first, std::size_t end);

LabelRule infer_label_rule(const FileHead& head, std::size_t column, const ColumnFlags& flags);

}  // namespace hotrow::data
